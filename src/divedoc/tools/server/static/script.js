// File names, answers and errors come from strangers, so they are only ever written to textContent.

const element = (id) => document.getElementById(id);
let running = null; // the AbortController of the request in progress

function write(id, text) {
  element(id).textContent = text;
}

function show(id, isShown) {
  element(id).hidden = !isShown;
}

function showError(message) {
  write("error", message);
  show("error", Boolean(message));
}

function showChosenFile() {
  const [file] = element("file").files;
  write("chosen", file ? file.name : "Drop a document here, or choose one");
  write("hint", file ? `${Math.ceil(file.size / 1000).toLocaleString()} kB` : "A PDF, a scan or a photo");
}

function showProgress(text, fraction = 0) {
  write("status", text);
  if (fraction) element("progress").value = fraction;
  else element("progress").removeAttribute("value");
}

function writeAnswer(text) {
  // Every second piece is a run of loc and seg tokens. The picture shows those, so they are set in small type.
  const pieces = text.split(/((?:<(?:loc|seg)\d+>)+)/);
  const nodes = pieces.map((piece, index) =>
    Object.assign(document.createElement(index % 2 ? "small" : "span"), { textContent: piece }),
  );
  element("answer").replaceChildren(...(text ? nodes : []));
  element("answer").classList.toggle("long", text.length > 80);
}

function showAnswer(reply) {
  show("result", Boolean(reply));
  show("page", Boolean(reply));
  show("empty", !reply);
  if (!reply) return;
  write("asked", reply.question);
  writeAnswer(reply.answer);
  show("cut", !reply.is_complete);
  element("meter").value = reply.confidence;
  write("confidence", `${Math.round(100 * reply.confidence)}%`);
  write("filename", reply.filename);
  write("page-number", `Page ${reply.page_index + 1}`);
  element("picture").src = reply.preview;
  element("result").scrollIntoView({ block: "nearest" });
}

async function request(path, options = {}) {
  const key = element("key").value.trim();
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.ok) return response;
  if (response.status === 401) {
    show("key-field", true);
    throw new Error("The API key is missing or wrong.");
  }
  const body = await response.json().catch(() => null); // A proxy's error need not be JSON.
  // The server's own message counts pages from 0, unlike this form.
  if (body?.error?.param === "pages") throw new Error("Pick pages that the document has, in rising ranges.");
  throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

async function* serverSentEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unread + chunk.value).split("\n\n");
    unread = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      yield JSON.parse(line.slice("data: ".length));
    }
  }
  throw new Error("The connection ended before the answer came.");
}

async function ask(signal) {
  const body = new FormData(element("form"));
  // People count pages from 1, and the server from 0.
  body.set("pages", element("pages").value.replace(/\d+/g, (number) => number - 1));
  body.set("preview", "true");
  body.set("stream", "true");
  showProgress("Waiting for the model");
  for await (const event of serverSentEvents(await request("ask", { method: "POST", body, signal }))) {
    if (event.error) throw new Error(event.error.message);
    if ("answer" in event) {
      showAnswer(event);
    } else {
      const page = Math.min(event.pages_read + 1, event.pages);
      showProgress(`Reading page ${page} of ${event.pages}`, event.pages_read / event.pages);
    }
  }
}

function showWorking(isWorking) {
  if (!isWorking && document.activeElement === element("cancel")) element("question").focus();
  show("working", isWorking);
  show("cancel", isWorking);
}

element("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  running?.abort();
  const own = (running = new AbortController());
  let seconds = 0;
  const clock = setInterval(() => write("seconds", `${++seconds} s`), 1000);
  write("seconds", "");
  showError("");
  showAnswer(null);
  showWorking(true);
  try {
    await ask(own.signal);
  } catch (error) {
    const isUnsent = error instanceof TypeError; // which is how fetch reports a failure of the network
    const message = isUnsent ? "The server could not be reached, or the file has changed." : error.message;
    if (!own.signal.aborted) showError(message);
  } finally {
    clearInterval(clock);
    if (running === own) showWorking(false);
  }
});

element("cancel").addEventListener("click", () => running.abort());
element("file").addEventListener("change", showChosenFile);

// A file may be dropped anywhere on the page.
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  const { files } = event.dataTransfer;
  if (!files.length) return;
  event.preventDefault();
  showError(files.length > 1 ? "Drop one document at a time." : "");
  if (files.length > 1) return;
  element("file").files = files;
  showChosenFile();
  element("question").focus();
});

showChosenFile();
request("v1/models")
  .then(async (response) => write("model", `Model: ${(await response.json()).data[0].id}`))
  .catch(() => {}); // If the server wants a key, its field is now shown.
