// Plays the conversation through pi-ai. `record.py` starts it, with the plan as its argument.
import { pathToFileURL } from "node:url";

const plan = JSON.parse(process.argv[2]);
const { completeSimple, getModel } = await import(pathToFileURL(`${plan.package}/dist/compat.js`));

// A provider that pi-ai reaches by another route, or not at all, is set up as its users would do it.
const known = getModel(plan.provider, plan.model);
const byChat = {
  id: plan.model, name: plan.model, provider: plan.provider, api: "openai-completions", reasoning: true,
  input: ["text", "image"], contextWindow: 100000, maxTokens: 16000,
  cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
};
const chosen = known && plan.provider !== "openrouter" ? known : byChat;
const model = { ...chosen, baseUrl: plan.url, input: byChat.input };

const text = (words) => ({ type: "text", text: words });
const image = { type: "image", mimeType: plan.image.type, data: plan.image.data };
const user = (...content) => ({ role: "user", content, timestamp: 0 });
const seen = { text: [text("alpha")], gone: [text("It is gone.")], picture: [text("A dot."), image] };

async function ask(systemPrompt, messages, tools) {
  const options = { apiKey: plan.key, reasoning: plan.effort, sessionId: "session", maxRetries: 0 };
  const reply = await completeSimple(model, { systemPrompt, messages, tools }, options);
  if (reply.stopReason === "error") throw new Error(reply.errorMessage);
  return reply;
}

async function turn(messages) {
  for (;;) {
    const reply = await ask("SYSTEM", messages, plan.tools);
    const calls = reply.content.filter((part) => part.type === "toolCall");
    messages.push(reply);
    if (!calls.length) return messages;
    for (const { id, name, arguments: { at } } of calls) {
      const result = { toolCallId: id, toolName: name, content: seen[at], isError: at === "gone" };
      messages.push({ role: "toolResult", ...result, timestamp: 0 });
    }
  }
}

const history = await turn([user(text("Compare them."), image)]);
await ask("SUMMARY_SYSTEM", [user(text("SUMMARY_TASK"))]);
await turn([user(text("NOTES")), ...history.slice(-plan.kept), user(text("Sure?"))]);
