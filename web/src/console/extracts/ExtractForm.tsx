import { useMutation } from "urql";
import { graphql, hasErrorCode } from "../api.ts";
import { ActionButton } from "../ui/ActionButton.tsx";
import { ErrorNotice, Notice } from "../ui/feedback.tsx";
import { Card, Table } from "../ui/layout.tsx";
import type { Extract } from "./extract.ts";
import {
  FIELDS,
  type Field,
  FIELD_NAMES,
  type FieldName,
  type FormValues,
  buildPatch,
  getFormValues,
} from "./fields.ts";

const SaveExtract = graphql(`
  mutation SaveExtract($id: ID!, $patch: ExtractConfigurationPatch!, $version: Long!) {
    updateExtractConfiguration(id: $id, input: $patch, expectedVersion: $version) { id }
  }
`);

export interface EditState {
  /** The configuration as it was when editing began. */
  base: Extract;
  edits: Partial<FormValues>;
}

function Input({ name, value, onChange }: { name: FieldName; value: string; onChange: (value: string) => void }) {
  const { label, options, type, placeholder: hint, required }: Field = FIELDS[name];
  const control = { id: name, value, onChange: (event: { target: { value: string } }) => onChange(event.target.value) };
  return (
    <div className={`field ${name}`}>
      <label htmlFor={name}>{label}</label>
      {options ? (
        <select {...control}>
          {Object.entries(options).map(([option, text]) => (
            <option key={option} value={option}>
              {text}
            </option>
          ))}
        </select>
      ) : (
        <input {...control} type={type} placeholder={hint} required={required} autoFocus={name === FIELD_NAMES[0]} />
      )}
    </div>
  );
}

function Conflict({ editState: { base, edits }, latest }: { editState: EditState; latest: Extract }) {
  const [baseValues, latestValues] = [getFormValues(base), getFormValues(latest)];
  const changedNames = FIELD_NAMES.filter((name) => baseValues[name] !== latestValues[name]);
  const formatValue = (name: FieldName, value: string) =>
    (FIELDS[name] as Field).options?.[value] ?? (value || "(empty)");
  return (
    <Notice severity="warning">
      <strong>Someone else saved version {latest.version} while you were editing.</strong>
      <p>
        Your edits are kept, but not saved yet. Saving again applies the fields that you edited on top of their version.
      </p>
      {changedNames.length === 0 ? (
        <p>They changed none of the fields below.</p>
      ) : (
        <Table headings={["Field", "Was", "Theirs", "Yours"]}>
          {changedNames.map((name) => (
            <tr key={name}>
              <th scope="row">{FIELDS[name].label}</th>
              <td>{formatValue(name, baseValues[name])}</td>
              <td>{formatValue(name, latestValues[name])}</td>
              <td>
                {edits[name] === undefined ? (
                  <span className="muted">Not edited: theirs stays</span>
                ) : (
                  <strong>{formatValue(name, edits[name])}</strong>
                )}
              </td>
            </tr>
          ))}
        </Table>
      )}
    </Notice>
  );
}

interface Props {
  editState: EditState;
  latest: Extract;
  onChange: (editState: EditState | null) => void;
  refresh: () => void;
}

export function ExtractForm({ editState, latest, onChange, refresh }: Props) {
  const [saveResult, saveExtract] = useMutation(SaveExtract);
  const { base, edits } = editState;
  const hasConflict = latest.version > base.version;
  const current = hasConflict ? latest : base;
  const storedValues = getFormValues(current);

  function editField(name: FieldName, value: string) {
    const nextEdits = { ...edits, [name]: value };
    if (value === storedValues[name]) delete nextEdits[name];
    onChange({ base, edits: nextEdits });
  }

  async function saveEdits() {
    const { data } = await saveExtract({ id: base.id, patch: buildPatch(current, edits), version: current.version });
    if (data) onChange(null);
    refresh();
  }

  return (
    <Card title="Edit configuration">
      {hasConflict && <Conflict editState={editState} latest={latest} />}
      <form
        onSubmit={(event) => {
          event.preventDefault();
          void saveEdits();
        }}
      >
        <div className="fields">
          {FIELD_NAMES.map((name) => (
            <Input
              key={name}
              name={name}
              value={edits[name] ?? storedValues[name]}
              onChange={(value) => editField(name, value)}
            />
          ))}
        </div>
        {!hasErrorCode(saveResult.error, "VERSION_CONFLICT") && <ErrorNotice error={saveResult.error} />}
        <footer>
          <span className="muted">
            Change the query in <a href="/graphiql">the explorer</a>.
          </span>
          <button type="button" onClick={() => onChange(null)}>
            Discard
          </button>
          <ActionButton scope="extracts_write" className="primary" busy={saveResult.fetching}>
            {hasConflict ? "Save on top of theirs" : "Save"}
          </ActionButton>
        </footer>
      </form>
    </Card>
  );
}
