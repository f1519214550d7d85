"""The fake provider's HTTP errors, in each format's shape and wording."""

from dataclasses import dataclass, field


@dataclass
class HttpError:
    """Sent exactly as given; the body is JSON unless it is a str or bytes."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class StockError:
    """An error that takes its status and wording from the format of the request."""

    kind: str
    values: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


def rate_limit(retry_after=0):
    return StockError("rate_limit", headers={} if retry_after is None else {"retry-after": retry_after})


def spent_quota():
    return StockError("quota")


def overflow(tokens=210_000, window=200_000):
    return StockError("overflow", {"tokens": tokens, "window": window})


def overloaded():
    return StockError("overloaded")


INVALID = "invalid_request_error"
MAXIMUM_LENGTH = "This model's maximum context length is {window} tokens. You requested {tokens} tokens."

# (status, type or code, message). A service without an entry of some kind uses OpenAI's.
WORDING = {
    "openai": {
        "invalid": (400, INVALID, "{reason}"),
        "key": (401, "invalid_api_key", "Incorrect API key provided."),
        "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached on tokens per min (TPM)."),
        "quota": (429, "insufficient_quota", "You exceeded your current quota, please check your plan."),
        "overflow": (400, "context_length_exceeded", "Your input exceeds the context window of this model."),
        "overloaded": (503, "server_error", "The server is overloaded, please try again later."),
    },
    "anthropic": {
        "key": (401, "authentication_error", "invalid x-api-key"),
        "rate_limit": (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
        "quota": (429, "rate_limit_error", "You have reached your spend limit."),
        "overflow": (400, INVALID, "prompt is too long: {tokens} tokens > {window} maximum"),
        "overloaded": (529, "overloaded_error", "Overloaded"),
    },
    "ollama": {
        "quota": (402, "", "you have reached your usage limit"),
        "overflow": (400, "", "the prompt is longer than the context length available to the model"),
        "overloaded": (503, "", "server busy, please try again. maximum pending requests exceeded"),
    },
    "deepseek": {"quota": (402, INVALID, "Insufficient Balance"), "overflow": (400, INVALID, MAXIMUM_LENGTH)},
    "openrouter": {"quota": (402, 402, "Insufficient credits."), "overflow": (400, 400, MAXIMUM_LENGTH)},
    "groq": {"overflow": (400, INVALID, "Please reduce the length of the messages or completion.")},
    "gemini": {
        "overflow": (400, 400, "The input token count ({tokens}) exceeds the maximum allowed ({window})."),
    },
    "lmstudio": {
        "overflow": (400, INVALID, "The number of tokens to keep is greater than the context length."),
    },
    "llamacpp": {
        "overflow": (400, "exceed_context_size_error", "the request exceeds the available context size"),
    },
}


def error_for(stock, wire, flavour=None):
    service = flavour if wire == "chat" else wire
    status, code, template = {**WORDING["openai"], **WORDING.get(service, {})}[stock.kind]
    error = {"type": code, "message": template.format(**stock.values)}
    if service == "ollama":
        return HttpError(status, {"error": error["message"]}, stock.headers)
    if service == "anthropic":
        if stock.kind == "quota":
            error["details"] = {"error_code": "enforced_spend_limit_reached"}
        return HttpError(status, {"type": "error", "error": error, "request_id": "req_fake"}, stock.headers)
    error["code"] = code
    if isinstance(code, int):
        del error["type"]
    if service == "llamacpp" and stock.kind == "overflow":
        error.update(code=400, n_prompt_tokens=stock.values["tokens"], n_ctx=stock.values["window"])
    return HttpError(status, [{"error": error}] if service == "gemini" else {"error": error}, stock.headers)
