//! Orders tables so that a referenced table is written before the tables that refer to it.

/// A reference from one table to the table with the index `target`.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub target: usize,
    /// Whether a row can be written before its target exists: the foreign key is deferrable, or allows nulls.
    pub can_be_postponed: bool,
}

/// Returns the indices of `references`, which has an entry for each table, in write order. A reference points to a
/// later table only within a cycle, and then one that can be postponed is preferred.
pub(super) fn sort_tables(references: &[Vec<Reference>]) -> Vec<usize> {
    let components = find_components(references);
    let list_required_targets = |(table, references): (usize, &Vec<Reference>)| {
        let is_required =
            |reference: &&Reference| !reference.can_be_postponed || components[reference.target] != components[table];
        references.iter().filter(is_required).map(|reference| reference.target).collect()
    };
    list_in_postorder(&references.iter().enumerate().map(list_required_targets).collect::<Vec<_>>())
}

/// Kosaraju's algorithm. Two tables get the same number exactly if they are in a cycle together.
fn find_components(references: &[Vec<Reference>]) -> Vec<usize> {
    let edges: Vec<Vec<_>> =
        references.iter().map(|list| list.iter().map(|reference| reference.target).collect()).collect();
    let mut reversed_edges = vec![Vec::new(); edges.len()];
    for (table, targets) in edges.iter().enumerate() {
        for target in targets {
            reversed_edges[*target].push(table);
        }
    }
    let mut components = vec![0; edges.len()];
    let mut is_visited = vec![false; edges.len()];
    for start in list_in_postorder(&edges).into_iter().rev() {
        for table in visit_in_postorder(&reversed_edges, start, &mut is_visited) {
            components[table] = start;
        }
    }
    components
}

fn list_in_postorder(edges: &[Vec<usize>]) -> Vec<usize> {
    let mut is_visited = vec![false; edges.len()];
    (0..edges.len()).flat_map(|start| visit_in_postorder(edges, start, &mut is_visited)).collect()
}

/// A depth-first search without recursion, since a chain of references can be as long as the list of tables.
fn visit_in_postorder(edges: &[Vec<usize>], start: usize, is_visited: &mut [bool]) -> Vec<usize> {
    let mut order = Vec::new();
    if std::mem::replace(&mut is_visited[start], true) {
        return order;
    }
    let mut stack = vec![(start, edges[start].iter())];
    while let Some((table, targets)) = stack.last_mut() {
        match targets.next() {
            Some(&target) => {
                if !std::mem::replace(&mut is_visited[target], true) {
                    stack.push((target, edges[target].iter()));
                }
            }
            None => {
                order.push(*table);
                stack.pop();
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort(references: &[&[(usize, bool)]]) -> Vec<usize> {
        let convert = |&(target, can_be_postponed): &(usize, bool)| Reference { target, can_be_postponed };
        sort_tables(&references.iter().map(|list| list.iter().map(convert).collect()).collect::<Vec<_>>())
    }

    #[test]
    fn referenced_tables_come_first() {
        assert_eq!(sort(&[&[(2, true), (0, false)], &[], &[(1, false)]]), [1, 2, 0]);
    }

    #[test]
    fn a_cycle_is_broken_at_the_reference_that_can_be_postponed() {
        assert_eq!(sort(&[&[(1, true)], &[(0, false)]]), [0, 1]);
        assert_eq!(sort(&[&[(1, false)], &[(0, true)]]), [1, 0]);
    }
}
