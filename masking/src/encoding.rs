//! A database's encoding. Values are masked as Unicode text, so the same value gets the same mask
//! in every encoding.

use std::borrow::Cow;

use encoding_rs::UTF_8;
use encoding_rs::mem::decode_latin1;

/// In every encoding that a server can have, a byte below 128 is an ASCII character.
#[derive(Clone, Copy)]
pub struct Encoding(Option<&'static encoding_rs::Encoding>);

impl Encoding {
    /// `name` is PostgreSQL's.
    pub fn named(name: &str) -> Self {
        let label = match name {
            "SQL_ASCII" => "utf-8".into(),
            "LATIN7" => "iso-8859-13".into(),
            "LATIN8" => "iso-8859-14".into(),
            "LATIN9" => "iso-8859-15".into(),
            "LATIN10" => "iso-8859-16".into(),
            "KOI8R" => "koi8-r".into(),
            "KOI8U" => "koi8-u".into(),
            "WIN866" => "ibm866".into(),
            "EUC_CN" => "gbk".into(),
            "EUC_JIS_2004" => "euc-jp".into(),
            _ => name.replace("WIN", "windows-").replace('_', "-"),
        };
        Self(encoding_rs::Encoding::for_label(label.as_bytes()))
    }

    /// Bytes that mean nothing in this encoding are read as LATIN1, so none is lost.
    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        self.0
            .and_then(|known| known.decode_without_bom_handling_and_without_replacement(bytes))
            .unwrap_or_else(|| decode_latin1(bytes))
    }

    /// `None` if the encoding lacks one of the characters.
    pub fn encode(self, text: &str) -> Option<Cow<'_, [u8]>> {
        if text.is_ascii() || self.0 == Some(UTF_8) {
            return Some(text.as_bytes().into());
        }
        let (bytes, _, lacks_a_character) = self.0?.encode(text);
        (!lacks_a_character).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postgresqls_names_of_encodings_are_understood() {
        let samples: [(&str, &[u8], &str); 8] = [
            ("UTF8", "ü".as_bytes(), "ü"),
            ("LATIN1", b"\xfc", "ü"),
            ("LATIN2", b"\xb3", "ł"),
            ("LATIN9", b"\xa4", "€"),
            ("WIN1251", b"\xe6", "ж"),
            ("ISO_8859_5", b"\xd6", "ж"),
            ("KOI8R", b"\xd6", "ж"),
            ("EUC_JP", b"\xc6\xfc", "日"),
        ];
        for (name, bytes, text) in samples {
            let encoding = Encoding::named(name);
            assert_eq!(encoding.decode(bytes), text, "{name}");
            assert_eq!(encoding.encode(text).unwrap(), bytes, "{name}");
        }
        assert_eq!(Encoding::named("SQL_ASCII").decode(b"\xfc"), "ü");
        assert_eq!(Encoding::named("LATIN1").encode("ж"), None);
    }
}
