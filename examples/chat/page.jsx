import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";
import { useEffect, useRef } from "react";
import { createRoot } from "react-dom/client";

// The chat's id is in the address, so that a reload opens the same chat.
const id = new URLSearchParams(location.search).get("chat") || crypto.randomUUID();
history.replaceState(null, "", `?chat=${encodeURIComponent(id)}`);
const base = `/api/chat/${encodeURIComponent(id)}`;

const transport = new DefaultChatTransport({
  api: "/api/chat/",
  // The server has the history, so only the message that is new or has been answered is sent.
  prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => ({
    body: { id, trigger, message: messages.find((each) => each.id === messageId) ?? messages.at(-1) },
  }),
  // The run may end between loading the messages and asking for its stream.
  prepareReconnectToStreamRequest: () => ({ api: `${base}/stream?replay` }),
});

const EXAMPLES = ["What does a lamp cost?", "Order 2 of the item lamp.", "What is my local time?"];

function Page({ earlier }) {
  const chat = useChat({
    id,
    transport,
    messages: earlier.messages,
    resume: earlier.unfinished,
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
      lastAssistantMessageIsCompleteWithToolCalls(state),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      if (toolName === "local_time") {
        chat.addToolOutput({ tool: toolName, toolCallId, output: new Date().toString() });
      }
    },
  });
  const isBusy = chat.status === "submitted" || chat.status === "streaming";
  const end = useRef();
  useEffect(() => void end.current.scrollIntoView(), [chat.messages, chat.error]);

  function send(event) {
    event.preventDefault();
    if (isBusy) return;
    const form = event.target;
    chat.sendMessage({ text: form.text.value, files: copyOf(form.files.files) });
    form.reset();
  }

  return (
    <>
      <header>
        <h1>Furniture shop</h1>
        <a href="/">New chat</a>
      </header>
      <main aria-live="polite">
        {chat.messages.length === 0 && (
          <nav aria-label="Examples">
            {EXAMPLES.map((text) => (
              <button key={text} onClick={() => chat.sendMessage({ text })}>{text}</button>
            ))}
          </nav>
        )}
        {chat.messages.map((message) => (
          <article key={message.id} className={message.role}>
            {message.parts.map((part, index) => <Part key={index} part={part} chat={chat} />)}
            {message.metadata?.toolbound?.status === "cancelled" && <small>Stopped.</small>}
          </article>
        ))}
        {isBusy && <small role="status">Working…</small>}
        {chat.error && (
          <p role="alert">
            {chat.error.message} <button onClick={() => chat.regenerate()}>Try again</button>
          </p>
        )}
        <div ref={end} />
      </main>
      <form onSubmit={send}>
        <input name="text" aria-label="Message" placeholder="Write a message" autoComplete="off" required autoFocus />
        {isBusy ? (
          // `chat.stop()` would only close the connection, and the run would go on.
          <button key="stop" type="button" onClick={() => fetch(`${base}/stop`, { method: "POST" })}>Stop</button>
        ) : (
          <button key="send" className="primary">Send</button>
        )}
        <input name="files" aria-label="Attachments" type="file" multiple />
      </form>
    </>
  );
}

// Resetting a form empties its list of files, which is still being read then.
function copyOf(files) {
  const copy = new DataTransfer();
  for (const file of files) copy.items.add(file);
  return copy.files;
}

function Part({ part, chat }) {
  if (isToolUIPart(part)) return <Call part={part} chat={chat} />;
  switch (part.type) {
    case "text":
      return <p>{part.text}</p>;
    case "reasoning":
      return <details><summary>Reasoning</summary>{part.text}</details>;
    case "file":
      return part.mediaType.startsWith("image/") ? <img src={part.url} alt={part.filename} /> : <small>{part.filename}</small>;
    case "source-url":
      return <a href={part.url} rel="noreferrer">{part.title || part.url}</a>;
  }
}

function Call({ part, chat }) {
  const tool = getToolName(part);
  const decide = (approved) => chat.addToolApprovalResponse({ id: part.approval.id, approved });
  if (tool === "ask_user" && part.state === "input-available") {
    const answer = (form) => chat.addToolOutput({ tool, toolCallId: part.toolCallId, output: form.get("answer") });
    return (
      <form className="call" action={answer}>
        <label>{part.input.question} <input name="answer" required autoFocus /></label>
        <button className="primary">Answer</button>
      </form>
    );
  }
  return (
    <section className="call">
      <code>{tool} {JSON.stringify(part.input)}</code>
      {part.state === "approval-requested" ? (
        <div>
          <p>{part.approval.descriptor.preview ?? part.approval.descriptor.reason}</p>
          <button className="primary" onClick={() => decide(true)}>Approve</button>{" "}
          <button onClick={() => decide(false)}>Deny</button>
        </div>
      ) : (
        <small>{outcome(part)}</small>
      )}
    </section>
  );
}

function outcome(part) {
  if (part.state === "output-available") return `→ ${JSON.stringify(part.output)}`;
  if (part.state === "output-denied") return "Denied.";
  const hasFailed = part.state === "output-error" && !part.resultProviderMetadata?.toolbound?.waiting;
  return hasFailed ? part.errorText : "Waiting…";
}

const root = createRoot(document.getElementById("root"));
fetch(`${base}/messages`).then(async (response) =>
  root.render(response.ok ? <Page earlier={await response.json()} /> : <p role="alert">{await response.text()}</p>),
);
