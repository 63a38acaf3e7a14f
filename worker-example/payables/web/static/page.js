// Keeps the conversation up to date. The server has escaped all the text in it.

const conversation = document.getElementById("conversation");
let shown;

async function refresh() {
  const response = await fetch("/conversation");
  const html = await response.text();
  if (response.ok && html !== shown) conversation.innerHTML = shown = html;
}

while (true) {
  await refresh().catch(console.warn);
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
