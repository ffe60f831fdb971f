// What the other scripts share, and the page's buttons: theme, copy, download and enlarge.

function create(tag, attributes = {}, ...children) {
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Calls `act` once every script has run, and again whenever the element's width changes.
function onWidthChange(element, act) {
  let width = null;
  const check = () => {
    if (element.offsetWidth === width) return;
    width = element.offsetWidth;
    act();
  };
  addEventListener("DOMContentLoaded", check);
  addEventListener("resize", check);
}

function onClick(selector, act) {
  for (const element of document.querySelectorAll(selector)) {
    element.addEventListener("click", () => act(element));
  }
}

// The theme is the system's until the reader picks the other one.
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  document.querySelector("#theme").textContent = isDark ? "Light theme" : "Dark theme";
}
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
onClick("#theme", () => setTheme(document.documentElement.dataset.theme !== "dark"));

function decodeDataUrl(url) {
  return Uint8Array.from(atob(url.slice(url.indexOf(",") + 1)), (c) => c.charCodeAt(0));
}

// A figure's PNG is in the page once, as its image.
for (const link of document.querySelectorAll("figure a[download$='.png']")) {
  link.href = link.closest("figure").querySelector("img").src;
}

async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A notebook's frame, or a page served without TLS, has only the older way.
    const field = create("textarea", { class: "offscreen", readonly: "" }, text);
    document.body.append(field);
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    return isCopied;
  }
}

// `data-copy` selects a link, whose file is copied, or an element, whose text is.
onClick("[data-copy]", async (button) => {
  const source = document.querySelector(button.dataset.copy);
  const text = source.href
    ? new TextDecoder().decode(decodeDataUrl(source.href))
    : source.innerText.trim();
  button.dataset.label ??= button.textContent;
  button.textContent = (await copyText(text)) ? "Copied" : "The browser refused to copy";
  button.focus({ preventScroll: true });
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});

// A figure is shrunk to fit the screen. A tap shows it at its own size, and another undoes that.
onClick("figure img", (image) => image.parentNode.classList.toggle("enlarged"));
