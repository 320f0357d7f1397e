const dialog = $("dialog"), fields = [...dialog.querySelectorAll("[name]")];
let urls = [], body = {};

// Returns an error message, or "" on success.
async function sendPost(url) {
  const token = $("#token")?.value.trim();
  if (token && /[^ -~]/.test(token)) return "That is not the admin token.";
  try {
    const response = await fetch(url, {
      method: "POST",
      body: JSON.stringify(body),
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.ok && response.headers.get("content-type")?.startsWith("text/plain")) {
      setNotice($("#text"), await response.text());
    }
    // When accepting several findings, one may have closed in the meantime.
    if (response.ok || (response.status === 409 && urls.length > 1 && url.endsWith("/accept"))) return "";
    if (response.status === 403 && token) return "That is not the admin token.";
    const { error } = await response.json().catch(() => ({}));
    return `Refused: ${error ?? `status ${response.status}`}.`;
  } catch {
    return "modeltap did not answer, so this may not have been done.";
  }
}

$("main").addEventListener("click", ({ target }) => {
  if (!target.dataset.post) return;
  urls = target.dataset.post.split(" ");
  body = JSON.parse(target.dataset.body);
  for (const field of fields) {
    field.disabled = field.parentElement.hidden = !(field.name in body);
    if (field.name !== "actor") field.value = body[field.name] ?? "";
  }
  $("#question").textContent = target.dataset.question;
  $("#consequence").textContent = target.dataset.consequence;
  $("#confirm").textContent = target.textContent;
  setNotice($("#refusal"), "");
  dialog.showModal();
});

dialog.addEventListener("submit", async (event) => {
  event.preventDefault();
  $("#confirm").disabled = true;
  Object.assign(body, Object.fromEntries(new FormData(event.target)));
  let errorMessage = "";
  for (const url of urls) errorMessage ||= await sendPost(url);
  $("#confirm").disabled = false;
  setNotice($("#refusal"), errorMessage);
  if (!$("#text").hidden) {
    $("#confirm").hidden = true;
    $("#cancel").textContent = "Close";
    return $("#text").focus();
  }
  if (!errorMessage) {
    dialog.close();
    $("#news").textContent = "Done.";
  }
  await refreshPage({ preserveSelection: false });
});

dialog.addEventListener("close", () => {
  if (!$("#text").hidden) $("#confirm").hidden = false;
  $("#cancel").textContent = "Cancel";
  setNotice($("#text"), "");
});
$("#cancel").addEventListener("click", () => dialog.close());
