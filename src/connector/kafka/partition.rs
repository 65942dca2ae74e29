//! Assigns keys to partitions.

/// The partition that Kafka's Java client chooses for a key, as does librdkafka's `murmur2_random`.
pub fn choose_partition(key: &[u8], partition_count: usize) -> usize {
    (compute_murmur2(key) & 0x7FFF_FFFF) as usize % partition_count
}

/// MurmurHash2 with Kafka's seed.
fn compute_murmur2(bytes: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5BD1_E995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = 0x9747_B28C ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (word ^ (word >> 24)).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(FACTOR);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(FACTOR);
    hash ^ (hash >> 15)
}
