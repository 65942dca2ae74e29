// Per-tab token storage. Plain JavaScript, because the fallback explorer (a build without Node) loads it unbundled.

const STORAGE_KEY = "ferryline.token";

/** Returns the stored token. A token in the URL fragment replaces it, and is removed from the URL. */
export function loadToken() {
  const fragmentToken = new URLSearchParams(location.hash.slice(1)).get("token");
  if (fragmentToken) {
    storeToken(fragmentToken);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return sessionStorage.getItem(STORAGE_KEY);
}

/** @param {string} token */
export function storeToken(token) {
  sessionStorage.setItem(STORAGE_KEY, token);
}

export function clearToken() {
  sessionStorage.removeItem(STORAGE_KEY);
}

/** @param {string} token */
export function buildAuthorizationHeader(token) {
  return { Authorization: `Bearer ${token}` };
}

/**
 * Options for a graphql-ws client.
 * @param {string} token
 */
export function buildSocketOptions(token) {
  return {
    url: `${location.origin.replace(/^http/, "ws")}/graphql`,
    connectionParams: buildAuthorizationHeader(token),
  };
}
