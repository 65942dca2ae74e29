import { loadToken } from "./token.js";

// Moves the token from the URL fragment to sessionStorage, where the explorer reads it.
loadToken();
