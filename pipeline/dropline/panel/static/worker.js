// A service worker that adds the token to the panel's own requests, so that the browser needs no cookie.
// A cookie goes to every port of a host. A worker belongs to one port.

// The page leaves the token in the cache. A worker for each token would have to be swapped, which can stall a busy page.
async function withToken(request) {
  const headers = new Headers(request.headers);
  headers.set("Authorization", `Bearer ${await (await caches.match("/token"))?.text()}`);
  return fetch(new Request(request, { headers, mode: "same-origin" }));
}

addEventListener("install", () => skipWaiting());
addEventListener("activate", (event) => event.waitUntil(clients.claim()));

addEventListener("fetch", (event) => {
  const { request } = event;
  const url = new URL(request.url);
  // Another site's form arrives as a navigation. Sent on from here, it would have the panel's origin.
  const isForm = request.mode === "navigate" && request.method !== "GET";
  if (isForm || url.origin !== location.origin || url.pathname.startsWith("/static/")) return;
  event.respondWith(withToken(request));
});
