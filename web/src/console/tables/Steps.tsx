import { useState } from "react";
import { EmptyState } from "../ui/feedback.tsx";
import { Card } from "../ui/layout.tsx";
import type { IntegrationTable, Step } from "./table.ts";

const METHOD_LABELS: Record<Step["transformStepMethod"], string> = {
  JAVASCRIPT: "Script",
  JSON_TO_TABLE_FIELDS: "JSON to fields",
  TABLE_FIELDS_TO_JSON: "Fields to JSON",
  JSON_TO_DIFFERENT_TABLE_FIELDS: "JSON to another table",
};

const NEW_SCRIPT: Step = {
  transformStepMethod: "JAVASCRIPT",
  name: null,
  code: "// Change `record`. The preview follows as you type.\n",
  codeName: null,
  targetTableName: null,
  mapOfPropertiesToFields: null,
};

function Editor({
  label,
  code,
  isNew,
  onChange,
}: {
  label: string;
  code: string;
  isNew: boolean;
  onChange: (code: string) => void;
}) {
  return (
    <div className="editor">
      {/* An invisible copy of the text sets the editor's height and positions the line numbers when lines wrap. */}
      <div aria-hidden>
        {code.split("\n").map((line, index) => (
          <div key={index}>{line || " "}</div>
        ))}
      </div>
      <textarea
        aria-label={label}
        spellCheck={false}
        autoCapitalize="off"
        autoFocus={isNew}
        value={code}
        onFocus={({ target }) => code === NEW_SCRIPT.code && target.setSelectionRange(code.length, code.length)}
        onChange={(event) => onChange(event.target.value)}
      />
    </div>
  );
}

function Summary({ step }: { step: Step }) {
  const arrow = step.transformStepMethod === "TABLE_FIELDS_TO_JSON" ? "←" : "→";
  const table = step.targetTableName ? `${step.targetTableName}.` : "";
  return (
    <ul className="mappings">
      {step.codeName && (
        <li>
          Runs the code package <code>{step.codeName}</code>
        </li>
      )}
      {step.mapOfPropertiesToFields?.map(({ recordPath, fieldName }, index) => (
        <li key={index}>
          <code>
            <span className="muted">
              {recordPath} {arrow}
            </span>{" "}
            {table}
            {fieldName}
          </code>
        </li>
      ))}
    </ul>
  );
}

interface Props {
  fields: IntegrationTable["fields"];
  steps: Step[];
  onChange: (steps: Step[]) => void;
}

export function Steps({ fields, steps, onChange }: Props) {
  const [addedIndex, setAddedIndex] = useState<number>();
  function addScriptStep() {
    setAddedIndex(steps.length);
    onChange([...steps, NEW_SCRIPT]);
  }
  return (
    <Card title="Steps" toolbar={<button onClick={addScriptStep}>Add a script</button>}>
      {steps.length === 0 && (
        <EmptyState title="No steps">Records are stored unchanged. Add a script to transform them.</EmptyState>
      )}
      <ol className="steps">
        {steps.map((step, index) => (
          <li key={index}>
            <div className="row">
              <span className="ordinal">{index + 1}</span>
              <span className="grow">
                <strong>{step.name ?? METHOD_LABELS[step.transformStepMethod]}</strong>{" "}
                {step.name && <span className="muted">{METHOD_LABELS[step.transformStepMethod]}</span>}
              </span>
              {index > 0 && (
                <button
                  className="quiet"
                  aria-label={`Move up step ${index + 1}`}
                  onClick={() => onChange(steps.toSpliced(index, 1).toSpliced(index - 1, 0, step))}
                >
                  Move up
                </button>
              )}
              <button
                className="quiet"
                aria-label={`Remove step ${index + 1}`}
                onClick={() => onChange(steps.toSpliced(index, 1))}
              >
                Remove
              </button>
            </div>
            {step.code === null ? (
              <Summary step={step} />
            ) : (
              <Editor
                label={`Script of step ${index + 1}`}
                code={step.code}
                isNew={index === addedIndex}
                onChange={(code) => onChange(steps.with(index, { ...step, code }))}
              />
            )}
          </li>
        ))}
      </ol>
      <ul className="chips" aria-label="Fields">
        {[{ name: "source_payload", type: "JSON" }, ...fields].map(({ name, type }) => (
          <li key={name}>
            <code>record.{name}</code> <span className="muted">{type.toLowerCase()}</span>
          </li>
        ))}
      </ul>
    </Card>
  );
}
