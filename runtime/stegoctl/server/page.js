"use strict";
const $ = (selector, within = document) => within.querySelector(selector);

function point(element, attribute, blob) {
  URL.revokeObjectURL(element[attribute]);
  element[attribute] = URL.createObjectURL(blob);
}

// Posts a form to the route of its name. `show` fills in the result, and returns a summary and a file name.
function handle(form, show) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const status = $("[role=status]", form), token = $("#token input").value;
    $("button", form).disabled = $(".result", form).hidden = true;
    status.className = "";
    status.textContent = "Working…";
    try {
      const headers = token ? { Authorization: `Bearer ${token}` } : {};
      const response = await fetch(form.id, { method: "POST", body: new FormData(form), headers });
      if (!response.ok) throw new Error((await response.json()).error);
      const blob = await response.blob();
      [status.textContent, $("a", form).download] = show(JSON.parse(response.headers.get("Stegoctl-Result")), blob, form.elements);
      point($("a", form), "href", blob);
      $(".result", form).hidden = false;
    } catch (error) {
      status.className = "failed";
      status.textContent = error.message;
    }
    $("button", form).disabled = false;
  });
}

handle($("#hide"), (result, blob, fields) => {
  const song = fields.audio.files[0];
  point($("#before"), "src", song);
  point($("#after"), "src", blob);
  const scaled = `${result.size}` === `${result.original_size}` ? "" : " (scaled down)";
  const what = result.size ? `a ${result.size.join("×")} picture${scaled} at PSNR ${result.psnr.toFixed(1)} dB` : `${result.file_bytes} bytes`;
  const who = result.keyed ? "It needs the passphrase." : "Anyone can reveal it.";
  const summary = `Hid ${what}. Audio SNR ${result.snr.toFixed(1)} dB. It survives ${result.survives}. ${who}`;
  return [summary, `${song.name.replace(/\.[^.]*$/, "")}-hidden.${fields.format.value}`];
});

handle($("#reveal"), (result, blob) => {
  $("#reveal img").hidden = !result.size;
  if (result.size) point($("#reveal img"), "src", blob);
  const what = result.size ? `a ${result.size.join("×")} picture` : `the file ${result.name}`;
  return [`Found ${what}${result.detail ? ` (${result.detail})` : ""}.`, result.name || "revealed.png"];
});

for (const zone of document.querySelectorAll(".drop")) {
  for (const kind of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(kind, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", kind === "dragover");
      if (kind === "drop") $("input", zone).files = event.dataTransfer.files;
    });
  }
}

fetch("health").then((response) => response.json()).then((health) => { $("#token").hidden = !health.token; });
