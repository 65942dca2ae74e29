//! Compiles resolved mappings into a `MappingPlan`.

use super::Gather;
use super::destination::{Destination, GeneratedKey};
use super::destination_lookup::DestinationLookup;
use super::fields::{MappingInput, ResolvedMapping};
use super::join::KeyColumns;
use super::mapping::{MappedField, MappingPlan, MappingStep, ScriptArgument};
use super::planner::ParentContext;
use super::replacement::{Replacement, ReplacementOutput};
use super::source::{INDEX_COLUMN, ITEM_COLUMN, Source};
use crate::auth::MaskKey;
use crate::connector::{Select, get_column_capabilities};
use crate::data::{Column, Converter, DataType, Rounding};
use crate::error::{Error, Result};
use crate::script::{ScriptInput, WorkerPool, find_accessed_fields};
use crate::transfer::Mask;
use crate::transfer::rows::{Key, ParentRow};

#[derive(Clone, Copy)]
pub(super) struct MappingBuilder<'a> {
    pub workers: &'a WorkerPool,
    pub mask_key: &'a MaskKey,
    pub source: &'a Source,
    pub destination: &'a Destination,
    pub gathers: &'a [Gather],
    pub parent: Option<ParentContext<'a>>,
    pub is_scatter: bool,
    pub allow_rounding: bool,
    /// The source columns to select even if no field reads them.
    pub required_indices: &'a [usize],
    /// The source columns by which children join their rows.
    pub joined_source_fields: &'a [String],
    /// The destination fields that are passed to children.
    pub child_input_fields: &'a [String],
    /// The index of the cursor field in the source table.
    pub cursor_column_index: Option<usize>,
    /// Whether each source row is followed by the counter of its action.
    pub has_action_counter: bool,
    pub needs_root_key: bool,
    /// Whether the run needs more of a mapped row than its fields.
    pub needs_context: bool,
    /// Whether the source rows of accepted rows are used again. Otherwise only a rejected row's is, for its report.
    pub needs_source_row: bool,
}

/// The layout of a work row, as far as it has been built.
struct WorkRow {
    columns: Vec<Column>,
    steps: Vec<MappingStep>,
    /// The selected columns, as indices into the source table.
    selected_indices: Vec<usize>,
    parent_row_index: Option<usize>,
}

impl WorkRow {
    /// Returns the index of the first appended cell.
    fn append_columns(&mut self, columns: impl IntoIterator<Item = Column>) -> usize {
        let first_index = self.columns.len();
        self.columns.extend(columns);
        first_index
    }

    /// Returns the index of the first cell that `step` appends.
    fn append_step(&mut self, step: MappingStep, columns: impl IntoIterator<Item = Column>) -> usize {
        self.steps.push(step);
        self.append_columns(columns)
    }

    fn get_key_columns(&self, indices: &[usize]) -> KeyColumns<'_> {
        indices.iter().map(|index| (*index, &self.columns[*index])).collect()
    }

    /// The cell of the source table's column `column_index`.
    fn find_source_cell(&self, column_index: usize) -> Result<usize> {
        let cell_index = self.selected_indices.iter().position(|selected| *selected == column_index);
        cell_index.ok_or_else(|| Error::internal("a mapped source column is not selected"))
    }
}

/// A mapping, and the work-row cell that holds its value after the steps so far.
struct MappedValue<'a> {
    mapping: &'a ResolvedMapping,
    /// None until the step that computes the value has been added.
    cell_index: Option<usize>,
}

impl MappedValue<'_> {
    fn get_cell_index(&self) -> Result<usize> {
        self.cell_index.ok_or_else(|| Error::internal("no step computes a mapped field"))
    }
}

fn build_untyped_columns(count: usize) -> impl Iterator<Item = Column> {
    std::iter::repeat_n(Column::new("", DataType::Any), count)
}

impl MappingBuilder<'_> {
    pub fn build(&self) -> Result<MappingPlan> {
        self.build_for(self.destination.mappings.iter().collect())
    }

    /// Maps only the fields that find a destination row.
    pub fn build_for_key(&self) -> Result<MappingPlan> {
        let mappings =
            self.destination.mappings.iter().filter(|mapping| self.destination.is_matching_field(mapping.name()));
        let builder = Self {
            required_indices: &[],
            cursor_column_index: None,
            has_action_counter: false,
            needs_root_key: false,
            ..*self
        };
        builder.build_for(mappings.collect())
    }

    fn build_for(&self, mappings: Vec<&ResolvedMapping>) -> Result<MappingPlan> {
        let generated_key = self.destination.generated_key.as_ref();
        // The source key of a link is computed like the fields, but is not one of them.
        let link_key_mappings = generated_key.map_or(&[][..], |generated| &generated.source_key_mappings);
        let all_mappings: Vec<_> = mappings.iter().copied().chain(link_key_mappings).collect();
        let selected_indices = self.list_selected_indices(&all_mappings);
        let select = Select {
            exact_columns: self.list_exact_columns(&mappings, link_key_mappings),
            ..self.source.build_select(&selected_indices)
        };
        let table_column_count = selected_indices.len();

        let mut work_row =
            WorkRow { columns: select.columns.clone(), steps: Vec::new(), selected_indices, parent_row_index: None };
        let counter_index = self.has_action_counter.then(|| work_row.append_columns(build_untyped_columns(1)));
        if let Some(parent) = self.parent {
            let columns = build_untyped_columns(ParentRow::FIRST_FIELD_INDEX).chain(parent.fields.iter().cloned());
            work_row.parent_row_index = Some(work_row.append_columns(columns));
        }
        let mut values = locate_inputs(all_mappings, &work_row)?;
        self.add_script_steps(&mut values, &mut work_row);
        for value in &mut values {
            add_translation_steps(value, &mut work_row)?;
            self.add_replacement_step(value, &mut work_row)?;
        }
        let link_key_values = values.split_off(mappings.len());
        self.add_normalize_step(&mut values, &mut work_row)?;
        let primary_key_cells = self
            .source
            .list_key_indices()
            .into_iter()
            .map(|index| work_row.find_source_cell(index))
            .collect::<Result<Vec<_>>>()?;
        let mut link_source_key_index = None;
        if let Some(generated_key) = generated_key {
            let link_key_cells = link_key_values.iter().map(MappedValue::get_cell_index).collect::<Result<Vec<_>>>()?;
            let source_key_cells = if link_key_cells.is_empty() { &primary_key_cells } else { &link_key_cells };
            link_source_key_index =
                Some(self.add_link_steps(generated_key, source_key_cells, &mut values, &mut work_row)?);
        }

        let fields = values.iter().map(|value| self.build_field(value, &work_row)).collect::<Result<Vec<_>>>()?;
        let key_indices =
            self.destination.key.iter().filter_map(|name| fields.iter().position(|field| field.column.name == *name));
        let copies_cell =
            |field: &MappedField, index| field.work_row_index == index && field.converter.is_passthrough();
        let mut passthrough_field_indices = Vec::new();
        if !self.needs_source_row {
            passthrough_field_indices
                .extend((0..table_column_count).map(|index| fields.iter().position(|field| copies_cell(field, index))));
        }
        let cursor_field_index = self.cursor_column_index.map(|index| work_row.find_source_cell(index)).transpose()?;
        Ok(MappingPlan {
            select,
            table_column_count,
            passthrough_field_indices,
            key: Key::new(key_indices.map(|index| (index, &fields[index].column)).collect()),
            line_index: self.source.table.line_column.as_ref().map(|_| table_column_count),
            parent_row_index: work_row.parent_row_index,
            cursor_index: counter_index.or(cursor_field_index),
            root_key: self.needs_root_key.then(|| Key::new(work_row.get_key_columns(&primary_key_cells))),
            link_source_key_index,
            is_identity_mapping: !self.needs_context
                && work_row.columns.len() == fields.len()
                && fields.iter().enumerate().all(|(index, field)| copies_cell(field, index)),
            steps: work_row.steps,
            fields,
        })
    }

    /// The names of the source columns by which rows are matched. Reading must not truncate their values.
    fn list_exact_columns(&self, mappings: &[&ResolvedMapping], link_key_mappings: &[ResolvedMapping]) -> Vec<String> {
        let is_key = |mapping: &&ResolvedMapping| {
            self.destination.is_matching_field(mapping.name())
                || self.child_input_fields.contains(mapping.name())
                || mapping.lookup.is_some()
                || mapping.link_storage.is_some()
                || mapping.has_replacement()
        };
        let key_mappings: Vec<_> = mappings.iter().copied().filter(is_key).chain(link_key_mappings).collect();
        let mut names = Vec::new();
        for (index, column) in self.source.table.columns.iter().enumerate() {
            let is_key_input = key_mappings.iter().any(|mapping| match &mapping.input {
                MappingInput::SourceColumn(source_index) => *source_index == index,
                MappingInput::Expression(expression) => expression.contains(&column.name),
                _ => false,
            });
            if is_key_input || self.joined_source_fields.contains(&column.name) {
                names.push(column.name.clone());
            }
        }
        names
    }

    /// The source columns to read, as indices into the source table.
    fn list_selected_indices(&self, mappings: &[&ResolvedMapping]) -> Vec<usize> {
        let all_indices = self.source.list_all_indices();
        if self.required_indices == all_indices {
            return all_indices;
        }
        let mut indices = Vec::new();
        for mapping in mappings {
            match &mapping.input {
                MappingInput::SourceColumn(index) => indices.push(*index),
                // A gather is joined to whole source rows.
                MappingInput::Expression(_) if mapping.gather_index.is_some() => return all_indices,
                MappingInput::Expression(expression) => match self.find_accessed_indices(expression) {
                    Some(accessed_indices) => indices.extend(accessed_indices),
                    None => return all_indices,
                },
                MappingInput::ParentField(_) | MappingInput::GeneratedKey(_) => {}
            }
        }
        indices.extend(self.source.list_key_indices());
        indices.extend(self.cursor_column_index);
        indices.extend(self.required_indices);
        let mut seen = foldhash::HashSet::default();
        indices.retain(|index| seen.insert(*index));
        if indices.is_empty() { all_indices } else { indices }
    }

    /// The source columns that `expression` reads, so that the run needs no privilege on others. None if it may read
    /// any, or if it reads a name that is not a column, whose error message suggests the nearest of all columns.
    fn find_accessed_indices(&self, expression: &str) -> Option<Vec<usize>> {
        let columns = &self.source.table.columns;
        let names = find_accessed_fields(expression, "row")?;
        names.iter().map(|name| columns.iter().position(|column| column.name == *name)).collect()
    }

    /// The key has a script of its own, so that a row whose other expressions fail still has a key. So has each gather.
    fn add_script_steps(&self, values: &mut [MappedValue<'_>], work_row: &mut WorkRow) {
        for is_key in [true, false] {
            let is_member = |mapping: &ResolvedMapping| {
                mapping.gather_index.is_none() && self.destination.key.contains(mapping.name()) == is_key
            };
            self.add_script_step(values, &is_member, None, work_row);
        }
        for gather_index in (0..self.gathers.len()).map(Some) {
            self.add_script_step(values, &|mapping| mapping.gather_index == gather_index, gather_index, work_row);
        }
    }

    fn add_script_step(
        &self,
        values: &mut [MappedValue<'_>],
        is_member: &dyn Fn(&ResolvedMapping) -> bool,
        gather_index: Option<usize>,
        work_row: &mut WorkRow,
    ) {
        let mut expressions = Vec::new();
        let mut field_names = Vec::new();
        let mut members = Vec::new();
        for value in values.iter_mut().filter(|value| is_member(value.mapping)) {
            if let MappingInput::Expression(expression) = &value.mapping.input {
                expressions.push(expression.clone());
                field_names.push(value.mapping.name().clone());
                members.push(value);
            }
        }
        if members.is_empty() {
            return;
        }
        let mut variables = self.list_script_variables(work_row, gather_index.is_some());
        if let Some(gather_index) = gather_index {
            let Gather { select, table_column_count, .. } = &self.gathers[gather_index];
            let input = ScriptInput::rows("rows", select.columns[..*table_column_count].to_vec());
            let cell_index = work_row.append_step(MappingStep::Gather(gather_index), build_untyped_columns(1));
            variables.push(("rows", input, ScriptArgument::Cell(cell_index)));
        }
        // Building an unused object costs more than most expressions do.
        variables.retain(|(name, ..)| expressions.iter().any(|expression| expression.contains(name)));
        let (inputs, arguments) = variables.into_iter().map(|(_, input, argument)| (input, argument)).unzip();
        let script = self.workers.create_expression_script(inputs, expressions);
        let step = MappingStep::Evaluate { script, arguments, field_names };
        let first_index = work_row.append_step(step, build_untyped_columns(members.len()));
        for (member, cell_index) in members.into_iter().zip(first_index..) {
            member.cell_index = Some(cell_index);
        }
    }

    /// The name, the type and the value of each variable that an expression can read, except for a gather's `rows`.
    fn list_script_variables(
        &self,
        work_row: &WorkRow,
        is_gather: bool,
    ) -> Vec<(&'static str, ScriptInput, ScriptArgument)> {
        let column_count = work_row.selected_indices.len();
        let source_row = Some((&work_row.columns[..column_count], ScriptArgument::SourceRow));
        let parent_row = self.parent.zip(work_row.parent_row_index).map(|(parent, first_index)| {
            (&parent.source.table.columns[..], ScriptArgument::Cell(first_index + ParentRow::SOURCE_ROW_INDEX))
        });
        let (row, parent) = match (is_gather, self.is_scatter) {
            (true, _) => (source_row, source_row),
            (false, true) => (parent_row, parent_row),
            (false, false) => (source_row, parent_row),
        };
        let mut variables = Vec::new();
        for (name, object) in [("row", row), ("parent", parent)] {
            if let Some((columns, argument)) = object {
                variables.push((name, ScriptInput::row(name, columns.to_vec()), argument));
            }
        }
        if self.is_scatter {
            // They are the last two columns of a scatter's source.
            variables.push((
                ITEM_COLUMN,
                ScriptInput::value(ITEM_COLUMN, DataType::Any),
                ScriptArgument::Cell(column_count - 2),
            ));
            variables.push((
                INDEX_COLUMN,
                ScriptInput::value(INDEX_COLUMN, DataType::Int64),
                ScriptArgument::Cell(column_count - 1),
            ));
        }
        variables
    }

    /// Adds the step for the mapping's conversions and mask.
    fn add_replacement_step(&self, value: &mut MappedValue<'_>, work_row: &mut WorkRow) -> Result<()> {
        let mapping = value.mapping;
        if !mapping.has_replacement() {
            return Ok(());
        }
        let (output, column) = match mapping.mask {
            Some(Mask::Hash) => (ReplacementOutput::Hashed(self.mask_key.clone()), Column::new("", DataType::TEXT)),
            Some(Mask::Redact) => (ReplacementOutput::Redacted, Column::new("", DataType::TEXT)),
            None => {
                let field = self.build_field(value, work_row)?;
                let column = field.column.clone();
                (ReplacementOutput::Converted(Box::new(field)), column)
            }
        };
        let replacement = Replacement {
            value_key: Key::by_value(work_row.get_key_columns(&[value.get_cell_index()?])),
            conversions: mapping.build_conversion_table(),
            field_name: mapping.name().clone(),
            output,
        };
        value.cell_index = Some(work_row.append_step(MappingStep::Replace(Box::new(replacement)), [column]));
        Ok(())
    }

    /// Covers the fields whose text the destination parses, unless it comes from a column of the same type.
    fn add_normalize_step(&self, values: &mut [MappedValue<'_>], work_row: &mut WorkRow) -> Result<()> {
        let mut fields = Vec::new();
        for value in values {
            let column = self.destination.table.get_column(value.mapping.name())?;
            let is_parsed = column.subtype.as_ref().is_some_and(|subtype| subtype.get_parsed_type_name().is_some());
            if !is_parsed || matches!(value.mapping.input, MappingInput::GeneratedKey(_)) {
                continue;
            }
            let field = self.build_field(value, work_row)?;
            let is_same_type =
                work_row.columns[field.work_row_index].subtype == column.subtype && !value.mapping.has_replacement();
            let is_needed = match column.data_type {
                DataType::Json if get_column_capabilities(column).may_alter_json_numbers => true,
                // Outside the key, JSON is compared by value.
                DataType::Json => field.is_key && !is_same_type,
                _ => !is_same_type,
            };
            if is_needed {
                value.cell_index = Some(work_row.columns.len() + fields.len());
                fields.push(field);
            }
        }
        if !fields.is_empty() {
            let columns: Vec<_> = fields.iter().map(|field| field.column.clone()).collect();
            work_row.append_step(MappingStep::Normalize(fields), columns);
        }
        Ok(())
    }

    /// Adds the steps that find a row's generated key. Returns `MappingPlan::link_source_key_index`.
    fn add_link_steps(
        &self,
        generated_key: &GeneratedKey,
        source_key_cells: &[usize],
        values: &mut [MappedValue<'_>],
        work_row: &mut WorkRow,
    ) -> Result<usize> {
        let Destination { table, key, .. } = self.destination;
        let key_width = key.len();
        let source_key = Key::by_value(work_row.get_key_columns(source_key_cells));
        let step = MappingStep::FindLink { storage: generated_key.link_storage.clone(), source_key, key_width };
        let source_key_index = work_row.append_step(step, build_untyped_columns(1 + key_width));
        let mut first_key_index = source_key_index + 1;
        if !generated_key.natural_key.is_empty() {
            let find_cell = |name: &String| values.iter().find(|value| value.mapping.name() == name)?.cell_index;
            let cells: Vec<_> = generated_key.natural_key.iter().filter_map(find_cell).collect();
            let columns = generated_key.natural_key.iter().chain(key).map(|name| table.get_column(name).cloned());
            let select = Select::new(table, columns.collect::<Result<_>>()?);
            let natural_key_columns = select.columns.iter().enumerate().take(cells.len()).collect();
            let (value_key, table_key) = Key::pair(work_row.get_key_columns(&cells), natural_key_columns);
            let step =
                MappingStep::MatchByNaturalKey { select, value_key, table_key, linked_key_index: first_key_index };
            first_key_index = work_row.append_step(step, build_untyped_columns(key_width));
        }
        for value in values {
            if let MappingInput::GeneratedKey(index) = value.mapping.input {
                value.cell_index = Some(first_key_index + index);
            }
        }
        Ok(source_key_index)
    }

    fn copies_masked_parent_field(&self, mapping: &ResolvedMapping) -> bool {
        let (MappingInput::ParentField(index), Some(parent)) = (&mapping.input, self.parent) else { return false };
        parent.mapping.fields.iter().any(|field| field.is_masked && field.column.name == parent.fields[*index].name)
    }

    fn build_field(&self, value: &MappedValue<'_>, work_row: &WorkRow) -> Result<MappedField> {
        let mapping = value.mapping;
        let work_row_index = value.get_cell_index()?;
        let column = self.destination.table.get_column(mapping.name())?.clone();
        let is_key = self.destination.key.contains(&column.name);
        let is_expression = matches!(mapping.input, MappingInput::Expression(_));
        let is_script_result = is_expression && mapping.lookup.is_none();
        let rounding = if is_key {
            Rounding::Never
        } else if self.allow_rounding {
            Rounding::Always
        } else if is_script_result {
            Rounding::ToScale
        } else {
            Rounding::FloatsOnly
        };
        Ok(MappedField {
            converter: Converter::new(&work_row.columns[work_row_index], &column, rounding)
                .with_script_result(is_script_result),
            column,
            work_row_index,
            is_key,
            is_generated: matches!(mapping.input, MappingInput::GeneratedKey(_)),
            insert_only: mapping.insert_only,
            reads_source: match &mapping.input {
                MappingInput::SourceColumn(_) => true,
                MappingInput::Expression(code) => ["row", "parent", ITEM_COLUMN].iter().any(|name| code.contains(name)),
                MappingInput::ParentField(_) | MappingInput::GeneratedKey(_) => false,
            },
            is_masked: mapping.mask.is_some() || self.copies_masked_parent_field(mapping),
            may_be_absent: mapping.get_input_type() == DataType::Any || is_expression,
            gather_index: mapping.gather_index,
        })
    }
}

/// Finds the cells of the inputs that a work row has before its first step.
fn locate_inputs<'a>(mappings: Vec<&'a ResolvedMapping>, work_row: &WorkRow) -> Result<Vec<MappedValue<'a>>> {
    let mut values = Vec::new();
    for mapping in mappings {
        let cell_index = match mapping.input {
            MappingInput::SourceColumn(index) => Some(work_row.find_source_cell(index)?),
            MappingInput::ParentField(index) => {
                work_row.parent_row_index.map(|first| first + ParentRow::FIRST_FIELD_INDEX + index)
            }
            MappingInput::Expression(_) | MappingInput::GeneratedKey(_) => None,
        };
        values.push(MappedValue { mapping, cell_index });
    }
    Ok(values)
}

/// Adds the steps for the mapping's `lookup` and `linkStorage`.
fn add_translation_steps(value: &mut MappedValue<'_>, work_row: &mut WorkRow) -> Result<()> {
    let mapping = value.mapping;
    if let Some(select) = mapping.lookup.clone() {
        let (value_key, table_key) =
            Key::pair(work_row.get_key_columns(&[value.get_cell_index()?]), vec![(0, &select.columns[0])]);
        let result_column = select.columns[1].clone();
        let field_name = mapping.name().clone();
        let step = if mapping.is_destination_lookup {
            MappingStep::DestinationLookup(Box::new(DestinationLookup { select, value_key, table_key, field_name }))
        } else {
            MappingStep::Lookup { select, value_key, table_key, field_name }
        };
        value.cell_index = Some(work_row.append_step(step, [result_column]));
    }
    if let Some(storage) = mapping.link_storage.clone() {
        let value_key = Key::by_value(work_row.get_key_columns(&[value.get_cell_index()?]));
        let step = MappingStep::TranslateKey { storage, value_key, field_name: mapping.name().clone() };
        value.cell_index = Some(work_row.append_step(step, build_untyped_columns(1)));
    }
    Ok(())
}
