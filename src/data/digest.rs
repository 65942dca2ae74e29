use aws_lc_rs::digest::{SHA256, digest};

/// Returns the SHA-256 digest of `bytes` in lower-case hex.
pub fn compute_sha256_hex(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

#[cfg(test)]
mod tests {
    #[test]
    fn digest_matches_the_published_test_vector() {
        let expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(super::compute_sha256_hex(b"abc"), expected);
    }
}
