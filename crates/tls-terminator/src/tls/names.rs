//! X.509 names as text.

use std::fmt::Write;

use openssl::x509::X509NameRef;

/// In the form of RFC 4514.
pub(super) fn distinguished_name(name: &X509NameRef) -> String {
    let parts = name.entries().map(|entry| {
        let known = entry.object().nid().short_name().ok().filter(|name| *name != "UNDEF");
        let mut part = known.map_or_else(|| entry.object().to_string(), str::to_owned) + "=";
        let value = entry.data().to_string().unwrap_or_default();
        for (index, character) in value.char_indices() {
            let at_edge = index == 0 || index + 1 == value.len();
            let _ = match character {
                ',' | '+' | '"' | '\\' | '<' | '>' | ';' => write!(part, "\\{character}"),
                ' ' | '#' if at_edge => write!(part, "\\{character}"),
                _ if character.is_ascii_control() => write!(part, "\\{:02X}", u32::from(character)),
                _ => part.write_char(character),
            };
        }
        part
    });
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}
