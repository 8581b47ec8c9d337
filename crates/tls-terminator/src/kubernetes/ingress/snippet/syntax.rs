//! nginx's configuration syntax: words, quotes, comments and blocks.

use std::iter::Peekable;
use std::str::Chars;

const LONGEST_SNIPPET: usize = 64 * 1024;
/// Each may be a pattern to compile, and to try on every request.
const MOST_DIRECTIVES: usize = 200;
/// An `if` in a `location`.
const DEEPEST: usize = 2;

pub(super) struct Directive {
    pub(super) line: usize,
    /// Never empty.
    pub(super) words: Vec<String>,
    pub(super) block: Option<Vec<Directive>>,
}

struct Parser<'a> {
    letters: Peekable<Chars<'a>>,
    line: usize,
    directives: usize,
}

pub(super) fn parse(text: &str) -> Result<Vec<Directive>, String> {
    if text.len() > LONGEST_SNIPPET {
        return Err("it is over 64 KiB".into());
    }
    let mut parser = Parser { letters: text.chars().peekable(), line: 1, directives: 0 };
    parser.block(0).map_err(|cause| format!("line {}: {cause}", parser.line))
}

impl Parser<'_> {
    fn block(&mut self, depth: usize) -> Result<Vec<Directive>, String> {
        let (mut all, mut words, mut line) = (Vec::new(), Vec::new(), 0);
        loop {
            let block = match self.next() {
                Some(' ' | '\t' | '\r' | '\n') => continue,
                Some('#') => {
                    while self.letters.next_if(|letter| *letter != '\n').is_some() {}
                    continue;
                }
                None | Some('}') if !words.is_empty() => {
                    self.line = line;
                    return Err("a ; is missing".into());
                }
                None if depth > 0 => return Err("a } is missing".into()),
                Some('}') if depth == 0 => return Err("a } closes nothing".into()),
                None | Some('}') => return Ok(all),
                Some(';' | '{') if words.is_empty() => return Err("a directive is missing".into()),
                Some(';') => None,
                Some('{') if depth == DEEPEST => return Err("blocks are nested too deeply".into()),
                Some('{') => Some(self.block(depth + 1)?),
                Some(first) => {
                    if words.is_empty() {
                        line = self.line;
                    }
                    words.push(self.word(first)?);
                    continue;
                }
            };
            self.directives += 1;
            if self.directives > MOST_DIRECTIVES {
                return Err(format!("it has over {MOST_DIRECTIVES} directives"));
            }
            all.push(Directive { line, words: std::mem::take(&mut words), block });
        }
    }

    fn word(&mut self, first: char) -> Result<String, String> {
        let mut word = String::new();
        if matches!(first, '"' | '\'') {
            loop {
                match self.next().ok_or("a quote is not closed")? {
                    letter if letter == first => return Ok(word),
                    letter => self.push(letter, &mut word),
                }
            }
        }
        self.push(first, &mut word);
        // A brace opens a block, except in `${name}`.
        while let Some(letter) = self
            .letters
            .next_if(|letter| !" \t\r\n;{".contains(*letter) || *letter == '{' && word.ends_with('$'))
        {
            self.push(letter, &mut word);
        }
        Ok(word)
    }

    /// A backslash stays, unless it begins one of nginx's few escapes.
    fn push(&mut self, letter: char, word: &mut String) {
        match (letter == '\\').then(|| self.next()).flatten() {
            None => word.push(letter),
            Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
            Some('n') => word.push('\n'),
            Some('r') => word.push('\r'),
            Some('t') => word.push('\t'),
            Some(other) => word.extend([letter, other]),
        }
    }

    fn next(&mut self) -> Option<char> {
        self.letters.next().inspect(|letter| self.line += usize::from(*letter == '\n'))
    }
}
