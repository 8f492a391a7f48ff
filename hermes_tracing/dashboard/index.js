// The page's only script. `ui` puts it into each page, and Hermes's dashboard loads it to make the tab.
// The server renders and escapes all HTML. Nothing here builds markup from data.
(() => {
  "use strict";

  const NAME = "hermes-tracing";
  const REFRESH_MILLISECONDS = 2500;

  function parse(html) {
    const template = document.createElement("template");
    template.innerHTML = html;
    return template.content;
  }

  // Keep each element that has data-live up to date, from the address in that attribute.
  function keepLive(root, fetchHtml) {
    let timer;
    let isStopped = false;
    async function refresh() {
      const old = root.querySelector("[data-live]");
      if (old && !document.hidden && getSelection().isCollapsed) {
        try {
          const fresh = parse(await fetchHtml(old.dataset.live)).getElementById(old.id);
          if (!fresh) throw new Error("the answer lacks this part of the page");
          if (old.isConnected && !fresh.isEqualNode(old)) replaceKeepingFocus(root, old, fresh);
        } catch {
          old.classList.add("stale");
        }
      }
      if (!isStopped) timer = setTimeout(refresh, REFRESH_MILLISECONDS);
    }
    timer = setTimeout(refresh, REFRESH_MILLISECONDS);
    return () => {
      isStopped = true;
      clearTimeout(timer);
    };
  }

  function replaceKeepingFocus(root, old, fresh) {
    const href = old.contains(root.activeElement) && root.activeElement.getAttribute("href");
    old.replaceWith(fresh);
    const links = [...fresh.querySelectorAll("a")];
    if (href) links.find((link) => link.getAttribute("href") === href)?.focus({ preventScroll: true });
  }

  // "/" goes to the search field, and the arrow keys move between the rows of a list.
  function addKeys(root) {
    root.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
      const rows = [...root.querySelectorAll("[data-row]")].filter((row) => row.checkVisibility());
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      const inRows = step && rows.includes(event.target) && rows[rows.indexOf(event.target) + step];
      const target = event.key === "/" ? root.querySelector("[name=search]") : inRows;
      if (target) {
        event.preventDefault();
        target.focus();
      }
    });
  }

  // An open menu closes on Escape, or on a click outside it.
  function addMenuClosing(root) {
    root.addEventListener("click", (event) => {
      for (const menu of root.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
    });
    root.addEventListener("keydown", (event) => {
      const menu = event.key === "Escape" && root.querySelector(".menu[open]");
      if (!menu) return;
      menu.open = false;
      menu.querySelector("summary").focus();
    });
  }

  const showMarked = (root) => root.querySelector(".marked")?.scrollIntoView({ block: "nearest" });

  function startPage() {
    addKeys(document);
    addMenuClosing(document);
    showMarked(document);
    keepLive(document, async (query) => (await fetch(query)).text());
  }

  // Returns the function that undoes it all.
  function startTab(host, sdk) {
    // A shadow root keeps our styles and Hermes's apart, but lets its theme's variables through.
    const root = host.shadowRoot ?? host.attachShadow({ mode: "open" });
    const style = document.createElement("style");
    const body = document.createElement("div");
    root.replaceChildren(style, body);
    // Hermes's own fetch adds its login to the request.
    const request = (query) => sdk.fetchJSON(`/api/plugins/${NAME}/page${query}`);
    const path = location.pathname;
    let shown;

    async function show() {
      const query = (shown = location.search);
      body.setAttribute("aria-busy", "true");
      try {
        const page = await request(query);
        if (query !== shown) return;
        const hadFocus = root.activeElement;
        style.textContent = page.style;
        body.replaceChildren(parse(page.html));
        if (hadFocus) root.getElementById("main").focus({ preventScroll: true });
        (root.getElementById(location.hash.slice(1)) ?? host).scrollIntoView({ block: "start" });
        showMarked(root);
      } catch (error) {
        body.textContent = `The page could not be loaded. If hermes-tracing was just enabled, restart the dashboard. (${error.message})`;
      }
      body.removeAttribute("aria-busy");
    }

    // Hermes tells a plugin neither of a new profile, which it puts into the address, nor of a new theme.
    function follow() {
      const [red, green, blue] = getComputedStyle(body).borderTopColor.match(/[\d.]+/g) ?? [];
      body.style.colorScheme = 0.3 * red + 0.6 * green + 0.1 * blue > 128 ? "light" : "dark";
      if (location.pathname === path && location.search !== shown) show();
    }

    function go(query) {
      history.pushState(history.state, "", path + query);
      // This lets Hermes's router see the new address, which it extends when the profile changes.
      dispatchEvent(new PopStateEvent("popstate", { state: history.state }));
      show();
    }

    async function save(query) {
      const file = await request(query);
      if (!file.name) return go(query); // which shows what went wrong
      const link = document.createElement("a");
      link.href = URL.createObjectURL(new Blob([file.text], { type: "application/octet-stream" }));
      link.download = file.name;
      link.click();
      URL.revokeObjectURL(link.href);
    }

    body.addEventListener("click", (event) => {
      const link = event.target.closest("a");
      const href = link?.getAttribute("href") ?? "";
      if (!href.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      (link.hasAttribute("download") ? save : go)(href);
    });
    body.addEventListener("submit", (event) => {
      event.preventDefault();
      go(`?${new URLSearchParams([...new FormData(event.target)].filter(([, value]) => value))}`);
    });
    body.style.borderTopColor = "var(--background-base)"; // so that follow() can read it as numbers
    addKeys(body);
    addMenuClosing(body);
    follow();
    const timer = setInterval(follow, 200);
    const stopRefreshing = keepLive(root, async (query) => (await request(query)).html);
    return () => {
      clearInterval(timer);
      stopRefreshing();
    };
  }

  const sdk = window.__HERMES_PLUGIN_SDK__;
  if (!sdk) return startPage();
  window.__HERMES_PLUGINS__.register(NAME, function Lineage() {
    const host = sdk.React.useRef(null);
    sdk.React.useEffect(() => startTab(host.current, sdk), []);
    return sdk.React.createElement("div", { ref: host });
  });
})();
