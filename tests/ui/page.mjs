// A chat page with no screen, on a real client library. It takes one command a line, as JSON.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.argv[2]}/`);
const BROWSER_TOOLS = { locate: () => ({ city: "Oslo" }), copy: () => "copied" };

let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // a failed run is reported in `error`

class Page {
  ran = [];
  posts = [];
  working = new Set();

  constructor({ api, chat, user }) {
    Object.assign(this, { api, id: chat, headers: { "x-user": user } });
    this.base = `${api}${encodeURIComponent(chat)}`;
  }

  fetch = (url, options) => {
    if (options.body) this.posts.push(JSON.parse(options.body));
    if (this.posts.length > 30) throw new Error("the client posts without end");
    return fetch(url, options);
  };

  track(promise) {
    const work = promise.catch((error) => (this.failure = error.message));
    this.working.add(work);
    work.finally(() => this.working.delete(work));
  }

  async stop() {
    await fetch(`${this.base}/stop`, { method: "POST", headers: this.headers });
  }

  async state() {
    const { ran, posts } = this;
    return { ...this.shown(), ran, posts, warnings, busy: this.isBusy() };
  }
}

class VercelPage extends Page {
  constructor(options) {
    super(options);
    const ai = (this.ai = require(options.client));
    const state = {
      status: "ready",
      messages: [],
      snapshot: (value) => structuredClone(value),
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    };
    this.chat = new (class extends ai.AbstractChat {})({
      id: this.id,
      state,
      transport: new ai.DefaultChatTransport({ api: this.api, headers: this.headers, fetch: this.fetch }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
      onToolCall: ({ toolCall: { toolName: tool, toolCallId } }) => {
        if (tool === "ask_user") return;
        this.ran.push(tool);
        if (!options.hangs) this.chat.addToolOutput({ tool, toolCallId, output: BROWSER_TOOLS[tool]() });
      },
    });
  }

  async load() {
    const { messages } = await (await fetch(`${this.base}/messages`, { headers: this.headers })).json();
    if (messages.length) await this.ai.validateUIMessages({ messages });
    this.chat.messages = messages;
    this.track(this.chat.resumeStream());
  }

  send({ text, file }) {
    const files = file && [
      { type: "file", mediaType: file.type, filename: file.name, url: `data:${file.type};base64,${file.data}` },
    ];
    this.track(this.chat.sendMessage({ text, files }));
  }

  async decide({ id, approved, reason, posts }) {
    await this.chat.addToolApprovalResponse({ id, approved, reason });
    if (posts) this.track(this.chat.sendMessage());
  }

  async answer({ id, text }) {
    await this.chat.addToolOutput({ tool: "ask_user", toolCallId: id, output: text });
  }

  retry = () => this.track(this.chat.regenerate());
  look = () => this.track(this.chat.resumeStream());
  drop = () => this.chat.stop();
  forge = ({ messages }) => void (this.chat.messages = messages);
  isBusy = () => this.working.size > 0 || ["submitted", "streaming"].includes(this.chat.status);
  shown = () => ({ messages: this.chat.messages, error: this.chat.error?.message });
}

class AgUiPage extends Page {
  constructor(options) {
    super(options);
    const { HttpAgent } = require("@ag-ui/client");
    this.hangs = options.hangs;
    this.agent = new HttpAgent({ url: this.api, threadId: this.id, headers: this.headers, fetch: this.fetch });
  }

  run(resume) {
    this.track(this.runAndServe(resume));
  }

  async runAndServe(resume) {
    let pending = [];
    this.failure = undefined;
    await this.agent.runAgent(resume && { resume }, {
      onRunErrorEvent: ({ event }) => void (this.failure = event.message),
      onRunFinishedEvent: ({ event, pendingToolCallIds }) => {
        this.outcome = event.outcome.type;
        pending = pendingToolCallIds ?? [];
      },
    });
    const calls = this.agent.messages.flatMap((message) => message.toolCalls ?? []);
    const own = calls.filter((call) => pending.includes(call.id) && call.function.name in BROWSER_TOOLS);
    this.ran.push(...own.map((call) => call.function.name));
    if (this.hangs || !own.length) return;
    for (const call of own) {
      const content = JSON.stringify(BROWSER_TOOLS[call.function.name]());
      this.agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: call.id, content });
    }
    await this.runAndServe();
  }

  // The client will not run until every interrupt has an entry.
  entries(id, payload) {
    return this.agent.pendingInterrupts.map((each) =>
      each.id === id
        ? { interruptId: id, status: "resolved", payload }
        : { interruptId: each.id, status: "cancelled" },
    );
  }

  send({ text, file }) {
    const source = file && { type: "data", value: file.data, mimeType: file.type };
    const content = file ? [{ type: "image", source, metadata: { filename: file.name } }, { type: "text", text }] : text;
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    this.run(this.entries());
  }

  decide = ({ id, approved, reason, editedArgs }) => this.run(this.entries(id, { approved, reason, editedArgs }));
  answer = ({ id, text }) => this.run(this.entries(id, text));
  load = () => this.run();
  look = () => this.run(this.entries());
  retry = () => this.run();
  drop = () => this.agent.abortRun();
  forge = ({ messages }) => this.agent.setMessages(messages);
  isBusy = () => this.working.size > 0;
  shown = () => ({
    messages: this.agent.messages,
    interrupts: this.agent.pendingInterrupts,
    outcome: this.outcome,
    error: this.failure,
  });
}

const pages = [];
for await (const line of createInterface({ input: process.stdin })) {
  const { command, page, ...options } = JSON.parse(line);
  try {
    if (command === "open") {
      warnings = [];
      pages[page] = new (options.client === "ag-ui" ? AgUiPage : VercelPage)(options);
    } else {
      await pages[page][command](options);
    }
    await new Promise(setImmediate); // what a command sets off by itself has begun by now
    console.log(JSON.stringify(await pages[page].state()));
  } catch (error) {
    console.log(JSON.stringify({ crash: error.stack }));
  }
}
process.exit();
