//! The hash table of the join.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::data::Row;

/// The `next_entry` of a group's last row.
const END_OF_GROUP: u32 = u32::MAX;
/// The estimated size of a group's slot in the hash table.
const SLOT_BYTES: usize = 8;

/// Rows in memory, grouped by key. Groups are numbered in insertion order, and so are the rows of a group.
#[derive(Default)]
pub struct RowMultimap {
    /// All rows. The key of a group directly precedes its first row.
    arena: Vec<u8>,
    groups: Vec<Group>,
    entries: Vec<Entry>,
    /// Indices into `groups`.
    table: HashTable<u32>,
    hasher: RandomState,
}

/// A linked list of entries.
struct Group {
    key_length: u32,
    first_entry: u32,
    last_entry: u32,
}

/// One row in the arena.
struct Entry {
    offset: usize,
    length: u32,
    next_entry: u32,
}

impl Group {
    fn get_key_range(&self, entries: &[Entry]) -> Range<usize> {
        let end = entries[self.first_entry as usize].offset;
        end - self.key_length as usize..end
    }
}

impl RowMultimap {
    #[inline]
    pub fn push(&mut self, key: &[u8], row: Row<'_>) {
        let Self { arena, groups, entries, table, hasher } = self;
        let new_entry = entries.len() as u32;
        let hash = hasher.hash_one(key);
        let get_key = |group_index: &u32| &arena[groups[*group_index as usize].get_key_range(entries)];
        if let Some(&group_index) = table.find(hash, |group_index| get_key(group_index) == key) {
            let previous_entry = std::mem::replace(&mut groups[group_index as usize].last_entry, new_entry);
            entries[previous_entry as usize].next_entry = new_entry;
        } else {
            table.insert_unique(hash, groups.len() as u32, |group_index| hasher.hash_one(get_key(group_index)));
            groups.push(Group { key_length: key.len() as u32, first_entry: new_entry, last_entry: new_entry });
            arena.extend_from_slice(key);
        }
        entries.push(Entry { offset: arena.len(), length: row.bytes().len() as u32, next_entry: END_OF_GROUP });
        arena.extend_from_slice(row.bytes());
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The estimated memory use.
    pub fn byte_len(&self) -> usize {
        let group_bytes = self.groups.len() * (size_of::<Group>() + SLOT_BYTES);
        self.arena.len() + self.entries.len() * size_of::<Entry>() + group_bytes
    }

    /// Returns the index of the group that has `key`.
    #[inline]
    pub fn find_group(&self, key: &[u8]) -> Option<usize> {
        let has_key = |group_index: &u32| self.get_group_key(*group_index as usize) == key;
        self.table.find(self.hasher.hash_one(key), has_key).map(|group_index| *group_index as usize)
    }

    #[inline]
    pub fn get_group_key(&self, group_index: usize) -> &[u8] {
        &self.arena[self.groups[group_index].get_key_range(&self.entries)]
    }

    #[inline]
    pub fn get_group_rows(&self, group_index: usize) -> GroupRows<'_> {
        GroupRows { multimap: self, next_entry: self.groups[group_index].first_entry }
    }

    /// Returns the rows that have `key`, which may be none.
    #[inline]
    pub fn find_rows(&self, key: &[u8]) -> GroupRows<'_> {
        match self.find_group(key) {
            Some(group_index) => self.get_group_rows(group_index),
            None => GroupRows { multimap: self, next_entry: END_OF_GROUP },
        }
    }
}

/// The rows that have one key.
#[derive(Clone)]
pub struct GroupRows<'a> {
    multimap: &'a RowMultimap,
    next_entry: u32,
}

impl<'a> Iterator for GroupRows<'a> {
    type Item = Row<'a>;

    #[inline]
    fn next(&mut self) -> Option<Row<'a>> {
        let entry = self.multimap.entries.get(self.next_entry as usize)?;
        self.next_entry = entry.next_entry;
        Some(Row::new(&self.multimap.arena[entry.offset..][..entry.length as usize]))
    }
}
