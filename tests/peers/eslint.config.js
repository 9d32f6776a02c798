// ESLint's rules for all the JavaScript. Paths are from the repository's root, where it is run.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  // Naming a member is how it is left out of the rest.
  { rules: { "no-unused-vars": ["error", { ignoreRestSiblings: true }] } },
  { files: ["src/console/page/**/*.{js,mjs}"], languageOptions: { globals: globals.browser } },
  { files: ["tests/peers/**/*.{js,mjs}"], languageOptions: { globals: globals.nodeBuiltin } },
  // These hand functions to the browser to run.
  { files: ["tests/peers/browser/**/*.{js,mjs}"], languageOptions: { globals: globals.browser } },
];
