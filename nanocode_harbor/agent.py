"""The class that Harbor loads: it installs nanocode, runs one turn, and reports on it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from harbor.agents.agent_auth_resolution import ModelConnectionSpec, ResolvedModelConnection
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext, ModelUsage
from harbor.models.task.config import MCPServerConfig

from nanocode import Json
from nanocode_harbor import archives, container
from nanocode_harbor.connection import check_usable, settings_for, spec_for, split_model
from nanocode_harbor.failures import raise_for
from nanocode_harbor.options import Options, flags_for
from nanocode_harbor.record import Record, read_record
from nanocode_harbor.trajectory import trajectory_of


def mcp_entry(server: MCPServerConfig, header_variables: Mapping[str, str]) -> Json:
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args}
    kind = "sse" if server.transport == "sse" else "http"
    headers = {name: f"${{{variable}}}" for name, variable in header_variables.items()}
    return {"type": kind, "url": server.url, "headers": headers}


class Nanocode(BaseInstalledAgent):
    capabilities = AgentCapabilities(
        atif=True,
        base_url=True,
        reasoning_effort=True,
        native_web_tools=True,
        skills=True,
        mcp_servers=True,
        mcp_http_headers=True,
    )
    MODEL_CONNECTION = ModelConnectionSpec()  # Each provider has its own; see below.
    options_model = Options
    options: Options
    _python: str  # In the container, once nanocode is installed.

    @staticmethod
    def name() -> str:
        return "nanocode"

    def version(self) -> str:
        return archives.version()

    # ---- The model ----

    @staticmethod
    def _parse_model_name_for_connection(
        model_name: str, *, skip_model_parsing: bool = False
    ) -> tuple[str, str]:
        """Harbor's own way is LiteLLM's, which has other providers."""
        return split_model(model_name)

    @classmethod
    def resolve_model_connection_for_execution(
        cls, model_name: str | None, resolve_env: Callable[..., tuple[str, str] | None], **options: Any
    ) -> ResolvedModelConnection:
        if model_name:
            options |= {"spec": spec_for(model_name), "skip_model_parsing": False}
        return super().resolve_model_connection_for_execution(model_name, resolve_env, **options)

    @classmethod
    def check_model_credentials(
        cls,
        connection: ResolvedModelConnection,
        *,
        kwargs: dict[str, Any],
        env: Mapping[str, str],
        explicit_env: Mapping[str, str] | None = None,
    ) -> None:
        check_usable(kwargs["model_name"], connection, env)

    # ---- A trial ----

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("tar",))
        self._python = await container.install(environment, with_mcp=bool(self.mcp_servers))

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        """`context` stays empty here, or Harbor would not call `populate_context_post_run`."""
        headers = self.mcp_header_env
        settings = settings_for(self.model_name, self.model_connection, self._get_env) | headers.env
        job = {
            "instruction": self.render_instruction(instruction),
            "flags": [f"--model={self.model_name}", *flags_for(self.options)],
            "browse": not self.options.disable_web_search,
            "mcp_servers": {
                one.name: mcp_entry(one, headers.refs.get(one.name, {})) for one in self.mcp_servers
            },
            "skills": self.skills_dir,
            "logs": str(self.environment_logs_dir),
        }
        result = await container.run(environment, self._python, job, settings)
        raise_for(result.return_code, result.stdout or result.stderr or "")

    def populate_context_post_run(self, context: AgentContext) -> None:
        record = read_record(self.logs_dir)
        context.metadata = record.done or None
        if record.replies:
            tokens = record.usage.tokens
            context.n_input_tokens, context.n_cache_tokens = tokens["input"], tokens["cached"]
            context.n_output_tokens, context.cost_usd = tokens["output"], record.usage.cost
            totals = context.model_dump(include=set(ModelUsage.model_fields))
            context.model_usage = {str(self.model_name): ModelUsage(**totals)}
        self._write_trajectory(record)

    def _write_trajectory(self, record: Record) -> None:
        agent = {"name": self.name(), "version": self.version(), "model_name": self.model_name}
        if trajectory := trajectory_of(record, agent | {"extra": {"flags": flags_for(self.options)}}):
            path = self.logs_dir / "trajectory.json"
            path.unlink(missing_ok=True)  # It could be a link that was made in the container.
            path.write_text(json.dumps(trajectory.to_json_dict(), indent=2))
