import { mountPage } from "../session.tsx";
import { App } from "./App.tsx";
import "./styles/layout.css";
import "./styles/controls.css";
import "./styles/data.css";
import "./styles/workbench.css";

mountPage((session) => <App key={session.token} session={session} />);
