// The pages come whole from the server. This keeps them current, sends their forms, and talks to
// the passkey. It never reads or builds a call's arguments as JSON, which would round numbers.

const POLL_MS = 2000;
// Forms wake this long after they appear, so that a double click cannot approve the next request.
const ARM_MS = 600;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const fromHex = (hex) => Uint8Array.from(hex.match(/../g), (pair) => parseInt(pair, 16));
const fromBase64 = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (it) => it.charCodeAt(0));
const toBase64 = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

async function post(url, body = {}) {
  const options = { method: "POST", headers: { "content-type": "application/json" } };
  const response = await fetch(url, { ...options, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The inbox did not answer. Reload the page to see whether this was recorded.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function ceremony(kind, publicKey) {
  if (!navigator.credentials) throw new Error("This browser cannot use passkeys.");
  return navigator.credentials[kind]({ publicKey }).catch((error) => {
    const cause = error.name === "NotAllowedError" ? "" : ` (${error.message})`;
    throw new Error(`The passkey gave no answer, so nothing was done${cause}.`);
  });
}

async function sign(challenge, handle) {
  const { id, response } = await ceremony("get", {
    challenge: fromHex(challenge),
    allowCredentials: handle ? [{ type: "public-key", id: fromBase64(handle) }] : [],
    userVerification: "required",
  });
  const answer = {
    authenticator_data: toBase64(response.authenticatorData),
    client_data: toBase64(response.clientDataJSON),
    signature: toBase64(response.signature),
  };
  return { handle: id, answer };
}

async function cast(path, draft, more) {
  const { ballot, challenge, handle } = await post(`${path}/ballots`, draft);
  const { answer } = handle ? await sign(challenge, handle) : {};
  return post(`${path}/votes`, { ballot, answer, ...more });
}

// What each form does, by its `data-do`. Each gives the page to open once its change is committed.
const actions = {
  post: (form, data) => post(form.action, Object.fromEntries(data)),

  editFields(form) {
    const changed = all("textarea", form).filter((it) => it.value !== it.defaultValue);
    const fields = Object.fromEntries(changed.map((it) => [it.name, it.value]));
    return post(form.action, { fields });
  },

  async signIn(form) {
    const challenge = await post("/sign-in/challenge");
    return post(form.action, { challenge, ...(await sign(challenge.digest)) });
  },

  async enrol(form) {
    const { digest } = await post("/sign-in/challenge");
    const { name } = form.dataset;
    const { id, response } = await ceremony("create", {
      challenge: fromHex(digest),
      rp: { name: "permitslip" },
      // A new id each time, so that no device replaces a passkey before the inbox has taken the new one.
      user: { id: fromHex(digest), name, displayName: name },
      pubKeyCredParams: [-8, -7, -257].map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "required", userVerification: "required" },
    });
    return post(form.action, {
      challenge: digest,
      handle: id,
      algorithm: response.getPublicKeyAlgorithm(),
      public_key: toBase64(response.getPublicKey()),
      authenticator_data: toBase64(response.getAuthenticatorData()),
      client_data: toBase64(response.clientDataJSON),
    });
  },

  vote(form, data, button) {
    if (!data.has("request")) throw new Error("Tick at least one call.");
    const draft = {
      requests: data.getAll("request"),
      verdict: button.value,
      reason: button.value === "reject" ? data.get("reason") : "",
      signer: data.get("signer"),
      standing: button.id === "approve-later" ? data.get("lasts") : undefined,
    };
    return cast("", draft, { onward: data.has("onward") });
  },

  // The form has a signer if the call was approved, so that saying it did nothing takes votes.
  resolve(form, data) {
    if (data.get("happened") === "true" || !data.has("signer")) return actions.post(form, data);
    return cast(location.pathname, { reason: data.get("reason"), signer: data.get("signer") });
  },
};
let busy = false;

addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (!form.dataset.do) return;
  event.preventDefault();
  if (busy) return;
  const error = document.getElementById(`${form.id}-error`) ?? form.querySelector(".error");
  error.textContent = "";
  form.ariaBusy = busy = true;
  try {
    const { next } = await actions[form.dataset.do](form, new FormData(form), submitter);
    location.assign(next);
  } catch ({ message }) {
    error.textContent = message;
    form.ariaBusy = busy = false;
  }
});

// A page that comes back from the browser's memory still shows the time before the vote.
addEventListener("pageshow", (event) => event.persisted && location.reload());

function enhance(root) {
  for (const time of all("time", root)) {
    const style = { dateStyle: "medium", timeStyle: "short" };
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, style);
  }
  for (const box of all("[data-keep]", root)) {
    box.checked = (localStorage[box.name] ?? box.dataset.keep) === "on";
  }
  for (const fieldset of all("fieldset:disabled", root)) {
    setTimeout(() => (fieldset.disabled = false), fieldset.form.id === "vote" ? ARM_MS : 0);
  }
}

// Approving is off while a rejection is being written, and for a moment after the button may have
// moved under a finger that was aimed at another.
let pausing;

function pauseApproving() {
  const disable = (id, isOff) => document.getElementById(id)?.toggleAttribute("disabled", isOff);
  const isOpen = (id) => document.getElementById(id)?.open ?? false;
  disable("approve", true);
  disable("approve-later", true);
  clearTimeout(pausing);
  pausing = setTimeout(() => {
    disable("approve", isOpen("rejection") || isOpen("offer"));
    disable("approve-later", isOpen("rejection"));
  }, ARM_MS);
}

addEventListener("toggle", ({ target }) => target.closest("#vote") && pauseApproving(), true);

// What the server last sent for each live part. A part is replaced only when that changes, and the
// arguments are in none, so nothing moves between a person's reading and their vote.
const sent = new Map(all("[data-live]").map((part) => [part.id, part.innerHTML]));

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const typed = all("textarea[id]", part).filter((it) => it.value);
  sent.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  for (const { id, value } of typed) {
    const field = document.getElementById(id);
    if (field) field.value = value;
    field?.closest("details")?.toggleAttribute("open", true);
  }
  enhance(part);
  if (part.id === "warnings" || part.id === "standing") pauseApproving();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(15_000) });
  if (busy) return;
  if (response.redirected || response.status === 404) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const [id, html] of sent) {
    const fresh = page.getElementById(id);
    if (!fresh?.hasAttribute("data-live")) sent.delete(id);
    if (fresh && fresh.innerHTML !== html) replace(document.getElementById(id), fresh);
  }
}

async function poll() {
  if (!sent.size) return;
  const answered = await refresh().then(() => true, () => false);
  document.getElementById("offline").hidden = answered;
  setTimeout(poll, POLL_MS);
}

addEventListener("change", ({ target }) => {
  if (target.dataset.keep) localStorage[target.name] = target.checked ? "on" : "off";
  const boxes = all("input[type=checkbox][name=request]");
  if (target.id === "tick-all") boxes.forEach((box) => (box.checked = target.checked));
  if (target.id === "tick-usual") {
    for (const box of boxes) if (!box.closest(".unusual")) box.checked = target.checked;
  }
  const ticked = boxes.filter((box) => box.checked).length;
  if (ticked) document.getElementById("vote-error").textContent = "";
  for (const count of all(".ticked")) count.textContent = ticked;
});

// A key only ever moves the focus. Voting takes Enter as well.
addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  const isTyping = target.matches("textarea, select, input:not([type=checkbox])");
  if (isTyping || ctrlKey || metaKey || altKey || localStorage.shortcuts === "off") return;
  const stops = all(".rows a, .sheet input, .batch input");
  const step = { j: 1, k: -1 }[key];
  const next = step
    ? stops[Math.max(stops.indexOf(target) + step, 0)]
    : all("[data-key]").find((it) => it.dataset.key === key);
  if (!next) return;
  event.preventDefault();
  next.closest("details")?.toggleAttribute("open", true);
  next.focus();
});

enhance(document);
setTimeout(poll, POLL_MS);
