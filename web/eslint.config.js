import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import reactHooks from "eslint-plugin-react-hooks";
import globals from "globals";
import typescript from "typescript-eslint";

// ESLint runs from the repository root, so that it also covers the JavaScript outside web/.
export default defineConfig(
  { ignores: ["target", "web/dist", "web/clients/dist", "web/graphql-env.d.ts"] },
  js.configs.recommended,
  { files: ["web/{src,fallback,tests}/**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["web/*.js", "web/{clients,tests}/**"], languageOptions: { globals: globals.node } },
  { files: ["benches/**/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  // The prelude of the script workers, which QuickJS evaluates as classic scripts.
  { files: ["src/**/*.js"], languageOptions: { sourceType: "script" } },
  {
    files: ["web/src/**/*.{ts,tsx}"],
    extends: [typescript.configs.recommendedTypeChecked, reactHooks.configs.flat.recommended],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
  },
);
