//! Settings that may hold variables.

use http::HeaderName;

use super::loader::Loader;
use super::section::Field;
use super::{Error, values};
use crate::route::{HeaderEdits, PathRegex, Template, Value};

/// A header with one of these in its name may hold a credential, of which no warning may repeat a part.
const SECRETS: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];

impl Loader<'_> {
    pub(super) fn template(&mut self, field: &Field, text: &str, pattern: Option<&PathRegex>) -> Template {
        let (template, unknown) = Template::parse(text, pattern);
        let warning = |name| format!("{field}: ${name} is not a variable, and stays as it is written");
        self.warnings.extend(unknown.into_iter().map(warning));
        template
    }

    pub(super) fn key(&mut self, field: &Field, pattern: Option<&PathRegex>) -> Result<Template, Error> {
        Ok(self.template(field, &field.one(values::text)?, pattern))
    }

    pub(super) fn url(
        &mut self,
        field: &Field,
        text: &str,
        pattern: Option<&PathRegex>,
    ) -> Result<Template, Error> {
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(field.error("in a URL, write spaces and other letters than ASCII as %XX"));
        }
        Ok(self.template(field, text, pattern))
    }

    /// A value may be a credential, so no error repeats it.
    pub(super) fn headers(
        &mut self,
        field: Option<Field>,
        pattern: Option<&PathRegex>,
    ) -> Result<Vec<(HeaderName, Value)>, Error> {
        let Some(field) = field else { return Ok(Vec::new()) };
        let mut header = |line: &str| {
            let (name, text) = line.split_once(':').ok_or("write each header as \"Name: value\"")?;
            let (name, text) = (HeaderEdits::name(name.trim())?, text.trim());
            let (template, unknown) = Template::parse(text, pattern);
            let is_secret = SECRETS.iter().any(|word| name.as_str().contains(word));
            self.warnings.extend(unknown.into_iter().map(|unknown| {
                let shown = if is_secret { "…" } else { unknown };
                format!("{field}: in {name}, ${shown} is not a variable, and stays as it is written")
            }));
            let fixed = template.as_text().unwrap_or(text).parse();
            let fixed = fixed.map_err(|_| format!("the value of {name} has a control character"))?;
            let is_fixed = template.as_text().is_some();
            Ok::<_, String>((
                name,
                if is_fixed { Value::Fixed(fixed) } else { Value::Filled(template.into()) },
            ))
        };
        field.values.iter().map(|line| header(line).map_err(|cause| field.error(cause))).collect()
    }
}
