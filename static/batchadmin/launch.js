// Shows an upload's progress. Without this script the browser sends the form itself, and shows nothing.
const launchForm = document.getElementById("launch");
const uploading = document.getElementById("uploading");

launchForm?.addEventListener("submit", (event) => {
  const hasFile = [...launchForm.querySelectorAll("[type=file]")].some((input) => input.files.length);
  if (!hasFile || event.submitter?.matches("[data-download]")) return;
  event.preventDefault();
  const bar = uploading.querySelector("progress");
  const status = uploading.querySelector("[role=status]");
  const megabytes = (bytes) => (bytes / 2 ** 20).toFixed(1);
  const request = new XMLHttpRequest();

  request.upload.onprogress = ({ loaded, total }) => {
    Object.assign(bar, { max: total, value: loaded });
    status.textContent = `${megabytes(loaded)} of ${megabytes(total)} MB`;
  };
  request.upload.onload = () => {
    bar.removeAttribute("value");
    status.textContent = "The server has it, and is looking at it.";
    // It is too late to cancel, so the page must stay to show what came of it.
    uploading.querySelector("button").textContent = "Close";
    uploading.onclose = null;
  };
  request.onloadend = () => {
    launchForm.ariaBusy = null;
    bar.hidden = request.status !== 200;
    if (request.status === 200) {
      location.assign(request.getResponseHeader("HX-Redirect") ?? request.responseURL);
    } else if (request.status === 413) {
      status.textContent = "The file is larger than the server takes, so nothing was done.";
    } else if (request.status === 500) {
      status.textContent = "The server had an error while it handled the file. The details are in its log.";
    } else {
      status.textContent = "The upload failed. Close this, and send the form again.";
    }
  };
  uploading.querySelector("button").textContent = "Cancel";
  uploading.querySelector("button").onclick = () => uploading.close();
  uploading.onclose = () => request.abort();

  request.open("POST", location.href);
  request.setRequestHeader("HX-Request", "true"); // so that the server names the next page, and does not send it
  request.send(new FormData(launchForm, event.submitter));
  bar.hidden = false;
  uploading.showModal();
});
