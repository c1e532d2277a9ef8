"use strict";
// Implements the view's side of the MCP Apps protocol. The server's sanitised `html` is the only markup it inserts.

const VIEW_DATA = "docmcp/topic";
const $ = (id) => document.getElementById(id);
const pendingRequests = new Map();
const topicHistory = [];
const themes = { user: "", server: "", host: "" };
let lastRequestId = 0;
let input = null;

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function sendMessage(message) {
  parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
}

function sendRequest(method, params) {
  return new Promise((resolve, reject) => {
    pendingRequests.set(++lastRequestId, { resolve, reject });
    sendMessage({ id: lastRequestId, method, params });
  });
}

function setStatus(text) {
  $("status").textContent = text;
}

function applyTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const choices = [themes.user, themes.server, themes.host, system];
  document.documentElement.dataset.theme = choices.find((name) => name === "light" || name === "dark");
}

function applyHostContext(context = {}) {
  themes.host = context.theme ?? themes.host;
  applyTheme();
  const { height, maxHeight } = context.containerDimensions ?? {};
  if (height || maxHeight) {
    document.body.style.height = height ? `${height}px` : "";
    document.body.style.maxHeight = `${height ?? Math.min(maxHeight, 720)}px`;
  }
}

function getResultText(result) {
  return (result.content ?? []).map((part) => part.text ?? "").join("\n");
}

async function fetchTopic(arguments_) {
  const result = await sendRequest("tools/call", { name: "render_topic_ui", arguments: arguments_ });
  if (result.isError) throw new Error(getResultText(result));
  if (!result._meta?.[VIEW_DATA]) throw new Error("This client does not pass the page on to the view.");
  return result._meta[VIEW_DATA];
}

async function handleToolResult(result) {
  if (result.isError) return setStatus(getResultText(result));
  try {
    // Some hosts drop `_meta` from the notification, but not from the reply to the view's own call.
    const topic = result._meta?.[VIEW_DATA] ?? (await fetchTopic(input));
    themes.server = topic.theme;
    applyTheme();
    topicHistory.splice(0, Infinity, topic);
    renderTopic();
  } catch (error) {
    setStatus(error.message);
    $("page").replaceChildren(createElement("pre", {}, getResultText(result)));
  }
}

function renderTopic() {
  const topic = topicHistory.at(-1);
  const page = $("page");
  setStatus(topic.truncated ? "This page is very long, so only its beginning is shown." : "");
  page.lang = topic.language;
  page.innerHTML = topic.html;
  if (!page.querySelector("h1")) page.prepend(createElement("h1", {}, topic.title));
  page.querySelectorAll(".tabs").forEach(addTabBar);
  foldSections(page);
  page.scrollTop = 0;
  $("set").textContent = topic.set;
  $("back").hidden = topicHistory.length < 2;
  Object.assign($("source"), { href: topic.url, hidden: !topic.url });
  $("contents").replaceChildren(renderContents(topic.contents, topic.id));
  const current = $("contents").querySelector("[aria-current]");
  (current?.closest("summary") ?? current)?.after(renderOutline(page));
  $("contents").scrollTop = current ? current.offsetTop - 160 : 0;
}

function createLink(text, data) {
  const element = createElement("a", { href: "#" }, text);
  Object.assign(element.dataset, data);
  return element;
}

function renderContents(entries, currentId) {
  const items = entries.map(({ title, id, open, children }) => {
    const label = id ? createLink(title, { page: id }) : createElement("span", {}, title);
    if (id === currentId) label.setAttribute("aria-current", "page");
    if (!children.length) return createElement("li", {}, label);
    return createElement("li", {}, createElement("details", { open }, createElement("summary", {}, label), renderContents(children, currentId)));
  });
  return createElement("ul", {}, ...items);
}

function renderOutline(page) {
  const headings = [...page.querySelectorAll("h2[data-anchor]")];
  const items = headings.map(({ textContent, dataset }) => createElement("li", {}, createLink(textContent, { to: dataset.anchor })));
  return createElement("ul", { className: "outline" }, ...items);
}

function addTabBar(tabs) {
  const panels = [...tabs.querySelectorAll(":scope > [data-tab]")];
  const buttons = panels.map((panel) => createElement("button", { role: "tab" }, panel.dataset.tab));
  const select = (selectedIndex) =>
    panels.forEach((panel, index) => {
      panel.hidden = index !== selectedIndex;
      buttons[index].ariaSelected = String(index === selectedIndex);
      buttons[index].tabIndex = index === selectedIndex ? 0 : -1;
    });
  panels.forEach((panel, index) => {
    Object.assign(panel, { role: "tabpanel", ariaLabel: panel.dataset.tab, select: () => select(index) });
    buttons[index].onclick = panel.select;
    buttons[index].onkeydown = ({ key }) => {
      const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
      const next = step && buttons.at((index + step) % buttons.length);
      next?.click();
      next?.focus();
    };
  });
  tabs.prepend(createElement("div", { role: "tablist" }, ...buttons));
  select(0);
}

function foldSections(page) {
  let section = null;
  for (const node of [...page.childNodes]) {
    if (node.nodeName === "H1") section = null;
    if (node.nodeName === "H2") {
      section = createElement("details", { className: "section", open: true });
      node.before(section);
      section.append(createElement("summary", {}, node));
    } else section?.append(node);
  }
}

function scrollToAnchor(anchor) {
  const target = anchor && $("page").querySelector(`[data-anchor="${CSS.escape(anchor)}"]`);
  if (!target) return;
  for (let node = target; node; node = node.parentElement) {
    if (node.nodeName === "DETAILS") node.open = true;
    if (node.role === "tabpanel") node.select();
  }
  $("page").scrollTop += target.getBoundingClientRect().top - $("page").getBoundingClientRect().top - 12;
}

async function followLink(element) {
  const { page, to } = element.dataset;
  if (element.getAttribute("href") !== "#") return sendRequest("ui/open-link", { url: element.href });
  if (page && page !== topicHistory.at(-1).id) {
    topicHistory.push(await fetchTopic({ path: page }));
    renderTopic();
  }
  $("menu").ariaExpanded = "false";
  scrollToAnchor(to);
}

addEventListener("click", (event) => {
  const element = event.target.closest("a[href]");
  if (!element) return;
  event.preventDefault();
  followLink(element).catch((error) => setStatus(error.message));
});
$("menu").onclick = () => ($("menu").ariaExpanded = String($("menu").ariaExpanded !== "true"));
$("back").onclick = () => {
  topicHistory.pop();
  renderTopic();
};
$("theme").onclick = () => {
  themes.user = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  applyTheme();
};

addEventListener("message", ({ source, data }) => {
  if (source !== parent || data?.jsonrpc !== "2.0") return;
  const { id, method, params } = data;
  if (!method) {
    if (data.error) pendingRequests.get(id)?.reject(new Error(data.error.message));
    else pendingRequests.get(id)?.resolve(data.result);
    pendingRequests.delete(id);
  } else if (method === "ui/notifications/tool-input") input = params.arguments;
  else if (method === "ui/notifications/tool-result") handleToolResult(params);
  else if (method === "ui/notifications/tool-cancelled") setStatus("Cancelled.");
  else if (method === "ui/notifications/host-context-changed") applyHostContext(params);
  else if (method === "ping" || method === "ui/resource-teardown") sendMessage({ id, result: {} });
  else if (id !== undefined) sendMessage({ id, error: { code: -32601, message: "Method not found" } });
});

applyTheme();
sendRequest("ui/initialize", {
  protocolVersion: "2026-01-26",
  appInfo: { name: "docmcp-topic-view", version: "1" },
  appCapabilities: {},
}).then(({ hostContext }) => {
  applyHostContext(hostContext);
  sendMessage({ method: "ui/notifications/initialized", params: {} });
  new ResizeObserver(() =>
    sendMessage({ method: "ui/notifications/size-changed", params: { height: document.body.offsetHeight } }),
  ).observe(document.body);
});
