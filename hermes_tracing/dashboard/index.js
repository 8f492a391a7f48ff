// The page's only script. `ui` puts it into each page, and Hermes's dashboard loads it to make the tab.
// The server renders and escapes all HTML. Nothing here builds markup from data.
(() => {
  "use strict";

  const NAME = "hermes-tracing";
  const REFRESH_MILLISECONDS = 2500;
  const PATIENCE_MILLISECONDS = 4000;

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
      // Replacing the element would take away the reader's selection.
      const pause = document.hidden ? "hidden" : getSelection().type === "Range" && "selected";
      if (old && pause) old.dataset.stale = pause;
      if (old && !pause) {
        const late = setTimeout(() => (old.dataset.stale = "silent"), PATIENCE_MILLISECONDS);
        try {
          const fresh = parse(await fetchHtml(old.dataset.live)).getElementById(old.id);
          if (!fresh) throw new Error("the answer lacks this part of the page");
          if (old.isConnected && !fresh.isEqualNode(old)) replaceKeepingFocus(root, old, fresh);
        } catch {
          old.dataset.stale = "silent";
        }
        clearTimeout(late);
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
  function onKey(root, event) {
    const [focused] = event.composedPath();
    const isTyping = focused.matches("input, textarea, select") || focused.isContentEditable;
    if (event.ctrlKey || event.metaKey || event.altKey || isTyping) return;
    const rows = [...root.querySelectorAll("[data-row]")].filter((row) => row.checkVisibility());
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const inRows = step && rows.includes(focused) && rows[rows.indexOf(focused) + step];
    const target = event.key === "/" ? root.querySelector("[name=search]") : inRows;
    if (target) {
      event.preventDefault();
      target.focus();
    }
  }

  // An open menu closes on Escape, and when a click or the focus goes elsewhere.
  function addMenuClosing(root) {
    root.addEventListener("click", (event) => {
      for (const menu of root.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
    });
    root.addEventListener("focusin", (event) => {
      // A click on a label inside the menu first gives the focus to an element around it.
      const isOutside = (menu) => !menu.contains(event.target) && !event.target.contains(menu);
      for (const menu of root.querySelectorAll(".menu[open]")) menu.open = !isOutside(menu);
    });
    root.addEventListener("keydown", (event) => {
      const menu = event.key === "Escape" && root.querySelector(".menu[open]");
      if (!menu) return;
      menu.open = false;
      menu.querySelector("summary").focus();
    });
  }

  // The history's entry keeps what was open and how far the page was scrolled, for the Back button.
  function keepPlace(root, scroller) {
    const open = [...root.querySelectorAll("details[id][open]")].map((each) => each.id);
    const place = { query: location.search, open, top: scroller.scrollTop };
    history.replaceState({ ...history.state, [NAME]: place }, "");
  }

  function returnToPlace(root, scroller) {
    const place = history.state?.[NAME];
    if (place?.query !== location.search) return false;
    for (const each of root.querySelectorAll("details[id]")) each.open = place.open.includes(each.id);
    scroller.scrollTop = place.top;
    return true;
  }

  function startPage() {
    document.addEventListener("keydown", (event) => onKey(document, event));
    addMenuClosing(document);
    addEventListener("beforeunload", () => keepPlace(document, document.scrollingElement));
    addEventListener("pageshow", (event) => event.persisted && [...document.forms].forEach((form) => form.reset()));
    if (!returnToPlace(document, document.scrollingElement) && !location.hash) {
      document.querySelector(".marked")?.scrollIntoView({ block: "center" });
    }
    keepLive(document, async (query) => (await fetch(query)).text());
  }

  function withProfile(query, profile) {
    const values = new URLSearchParams(query);
    values.delete("profile");
    if (profile) values.set("profile", profile);
    return values.size ? `?${values}` : "";
  }

  const profileIn = (query) => new URLSearchParams(query).get("profile");

  // The tab's last address. It outlives the tab, which Hermes starts afresh whenever the profile changes.
  let lastQuery = "";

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
    const replaceQuery = (query) => history.replaceState(history.state, "", path + query);
    let shown;

    function scroller() {
      const scrolls = (it) => it.scrollHeight > it.clientHeight && /auto|scroll/.test(getComputedStyle(it).overflowY);
      let element = host;
      while (element && !scrolls(element)) element = element.parentElement;
      return element ?? document.scrollingElement;
    }

    // scrollIntoView would also move Hermes's own frame, which has no scroll bar to bring it back.
    function scrollTo(target) {
      const frame = scroller();
      frame.scrollTop = 0;
      if (target) frame.scrollTop = target.getBoundingClientRect().top - innerHeight / 2;
    }

    function showFailure(error) {
      const message = document.createElement("p");
      const retry = document.createElement("button");
      message.role = "alert";
      message.textContent = `The page could not be loaded. If hermes-tracing was just enabled, restart the dashboard. (${error.message})`;
      retry.textContent = "Try again";
      retry.onclick = show;
      body.replaceChildren(message, retry);
    }

    async function show() {
      const query = (shown = lastQuery = location.search);
      body.setAttribute("aria-busy", "true");
      try {
        const page = await request(query);
        if (query !== shown) return;
        if (page.name) {
          saveFile(page);
          return replaceQuery(query.replace(/\bdownload=[^&]*&?/g, ""));
        }
        const hadFocus = root.activeElement;
        style.textContent = page.style;
        body.replaceChildren(parse(page.html));
        if (hadFocus) root.getElementById("main").focus({ preventScroll: true });
        if (!returnToPlace(root, scroller())) {
          scrollTo(root.getElementById(location.hash.slice(1)) ?? root.querySelector(".marked"));
        }
      } catch (error) {
        showFailure(error);
      }
      body.removeAttribute("aria-busy");
    }

    // Hermes tells a plugin neither of a new profile, which it puts into the address, nor of a new theme.
    function follow() {
      const [red, green, blue] = getComputedStyle(body).borderTopColor.match(/[\d.]+/g) ?? [];
      body.style.colorScheme = 0.3 * red + 0.6 * green + 0.1 * blue > 128 ? "light" : "dark";
      if (location.pathname !== path || location.search === shown) return;
      const query = location.search;
      const profile = profileIn(query);
      if (profile !== profileIn(lastQuery)) {
        const isSameView = withProfile(query) === withProfile(lastQuery);
        // Hermes keeps its profile when the sidebar or Back takes that out of the address.
        if (!profile && shown !== undefined) replaceQuery(withProfile(query, profileIn(lastQuery)));
        // The sessions of one profile are not in another.
        else if (isSameView && /[?&](family|session|by|within)=/.test(query)) replaceQuery(withProfile("", profile));
      }
      show();
    }

    function go(query) {
      keepPlace(root, scroller());
      history.pushState({ ...history.state, [NAME]: undefined }, "", path + query);
      // This lets Hermes's router see the new address, which it extends when the profile changes.
      dispatchEvent(new PopStateEvent("popstate", { state: history.state }));
      show();
    }

    function saveFile(file) {
      const link = document.createElement("a");
      link.href = URL.createObjectURL(new Blob([file.text], { type: "application/octet-stream" }));
      link.download = file.name;
      link.click();
      URL.revokeObjectURL(link.href);
    }

    async function save(query) {
      const file = await request(query).catch(() => ({}));
      if (file.name) saveFile(file);
      else go(query); // which shows what went wrong
    }

    body.addEventListener("click", (event) => {
      const link = event.target.closest("a");
      const href = link?.getAttribute("href") ?? "";
      if (!/^[?#]/.test(href) || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      // The browser does not look for a fragment inside a shadow root.
      go(href.startsWith("#") ? location.search + href : href);
    });
    body.addEventListener("submit", (event) => {
      event.preventDefault();
      const values = new URLSearchParams([...new FormData(event.target)].filter(([, value]) => value));
      (values.has("download") ? save : go)(`?${values}`);
    });
    body.style.borderTopColor = "var(--background-base)"; // so that follow() can read it as numbers
    const onKeyAnywhere = (event) => onKey(root, event);
    document.addEventListener("keydown", onKeyAnywhere);
    addMenuClosing(body);
    // Not at once, since Hermes puts its profile into the address only after it has started the tab.
    const timer = setInterval(follow, 100);
    const stopRefreshing = keepLive(root, async (query) => (await request(query)).html);
    return () => {
      document.removeEventListener("keydown", onKeyAnywhere);
      clearInterval(timer);
      stopRefreshing();
    };
  }

  const sdk = window.__HERMES_PLUGIN_SDK__;
  if (!sdk) return startPage();
  window.__HERMES_PLUGINS__.register(NAME, function Lineage() {
    const host = sdk.React.useRef(null);
    sdk.React.useEffect(() => startTab(host.current, sdk), []);
    return sdk.React.createElement("div", { ref: host, "data-plugin": NAME });
  });
})();
