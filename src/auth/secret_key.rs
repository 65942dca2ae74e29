//! The server's secret key, which encrypts the secrets of data stores signs download URLs and keys masks.

use std::io::Write;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::mask_key::MaskKey;
use crate::error::{Error, Result};
use crate::limits::MIN_SECRET_KEY_CHARS;

#[derive(Clone)]
pub struct SecretKey(hmac::Key);

impl SecretKey {
    /// Uses `configured_key`, or else the content of `key_file`, which is generated if it does not exist.
    pub fn load(configured_key: Option<&str>, key_file: &Path) -> Result<Self> {
        if configured_key.is_none() && !key_file.exists() {
            write_private_file(key_file, &hex::encode(rand::random::<[u8; 32]>()))?;
        }
        let text = match configured_key {
            Some(text) => text.to_owned(),
            None => std::fs::read_to_string(key_file)?.trim().to_owned(),
        };
        if text.chars().count() < MIN_SECRET_KEY_CHARS {
            return Err(Error::invalid_input(format!(
                "The secret key must have at least {MIN_SECRET_KEY_CHARS} characters."
            )));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    /// Returns a URL-safe signature. It is valid only for the same `purpose`.
    pub fn sign(&self, purpose: &str, message: &str) -> String {
        BASE64.encode(hmac::sign(&self.0, format!("sign\0{purpose}\0{message}").as_bytes()))
    }

    pub fn verify(&self, purpose: &str, message: &str, signature: &str) -> bool {
        constant_time::verify_slices_are_equal(self.sign(purpose, message).as_bytes(), signature.as_bytes()).is_ok()
    }

    /// Returns the nonce, the ciphertext and the tag, in Base64.
    pub fn encrypt(&self, plaintext: &str) -> Result<String> {
        let mut bytes = plaintext.as_bytes().to_vec();
        let nonce =
            self.derive_cipher()?.seal_in_place_append_tag(Aad::empty(), &mut bytes).map_err(Error::internal)?;
        Ok(BASE64.encode([&nonce.as_ref()[..], &bytes].concat()))
    }

    /// Returns None if `encrypted` was not produced by `encrypt` with this key.
    pub fn decrypt(&self, encrypted: &str) -> Option<String> {
        let mut bytes = BASE64.decode(encrypted).ok()?;
        let (nonce, ciphertext) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let cipher = self.derive_cipher().ok()?;
        let plaintext = cipher.open_in_place(Nonce::from(&*nonce), Aad::empty(), ciphertext).ok()?;
        String::from_utf8(plaintext.to_vec()).ok()
    }

    pub fn derive_mask_key(&self) -> MaskKey {
        MaskKey::derive_from(&self.0)
    }

    fn derive_cipher(&self) -> Result<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, hmac::sign(&self.0, b"encrypt").as_ref()).map_err(Error::internal)
    }
}

/// Writes the file atomically, with permissions for its owner only.
pub fn write_private_file(path: &Path, text: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}
