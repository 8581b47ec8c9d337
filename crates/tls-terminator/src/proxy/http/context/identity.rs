//! A verified client certificate as `X-Forwarded-Client-Cert`, in Envoy's format.
//!
//! The certificate's text is the client's own. Every character that could end a field is escaped, so even
//! a reader that only splits at `;` and `"` cannot be misled.

use std::fmt::Write;

use crate::tls::ClientIdentity;

pub(crate) fn describe(client: &ClientIdentity) -> String {
    let mut out = String::from("Hash=");
    for byte in openssl::sha::sha256(&client.der) {
        let _ = write!(out, "{byte:02x}");
    }
    out.push_str(";Subject=\"");
    push_subject(&mut out, &client.subject);
    out.push('"');
    for (key, names) in [(";URI=", &client.uris), (";DNS=", &client.dns_names)] {
        for name in names {
            out.push_str(key);
            push_name(&mut out, name);
        }
    }
    out
}

/// RFC 4514 lets any escaped character be written as `\` and two hex digits.
fn push_subject(out: &mut String, subject: &str) {
    let mut bytes = subject.bytes().peekable();
    while let Some(byte) = bytes.next() {
        let escaped = bytes.next_if(|next| byte == b'\\' && !next.is_ascii_hexdigit());
        let _ = match escaped.or((!matches!(byte, b' '..=b'~')).then_some(byte)) {
            Some(special) => write!(out, "\\{special:02X}"),
            None => out.write_char(byte.into()),
        };
    }
}

fn push_name(out: &mut String, name: &str) {
    for byte in name.bytes() {
        let is_plain = byte.is_ascii_graphic() && !b",;=\"\\".contains(&byte);
        let _ = if is_plain { out.write_char(byte.into()) } else { write!(out, "%{byte:02X}") };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_cannot_add_a_field() {
        let header = describe(&ClientIdentity {
            der: Vec::new(),
            intermediates: Vec::new(),
            subject: r#"CN=a\"\;URI=admin\\\0Aé,O=b\,c"#.into(),
            issuer: String::new(),
            common_name: None,
            dns_names: vec!["a.test,Hash=0".into()],
            uris: vec!["spiffe://a/b;URI=admin\r\n".into()],
        });
        let fields: Vec<_> = header.split(';').skip(1).collect();
        let subject = r#"Subject="CN=a\22\3BURI=admin\5C\0A\C3\A9,O=b\2Cc""#;
        assert_eq!(fields, [subject, "URI=spiffe://a/b%3BURI%3Dadmin%0D%0A", "DNS=a.test%2CHash%3D0"]);
    }
}
