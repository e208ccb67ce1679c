//! An HTTP answer as the client got it.

use std::fmt;
use std::io::BufRead;

use serde_json::Value;

pub struct Reply {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    /// Reads up to the body of the next final answer. `None` if the input ends first.
    pub fn read_head(input: &mut impl BufRead) -> Option<Self> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            input.read_line(&mut head).ok().filter(|&read| read > 0)?;
        }
        let (status, body) = (head.split(' ').nth(1)?.parse().ok()?, Vec::new());
        match status {
            100 => Self::read_head(input),
            _ => Some(Self { status, head, body }),
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let fields = self.head.lines().skip(1);
        fields.filter_map(|field| field.split_once(": "))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers().find(|(n, _)| n.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON:\n{self:?}"))
    }

    /// The code of effectgate's refusal; `None` for an answer from the upstream.
    pub fn code(&self) -> Option<&str> {
        self.header("effectgate-code")
    }

    pub fn replayed(&self) -> bool {
        self.header("idempotent-replayed") == Some("true")
    }

    /// Asserts that this is the upstream's answer, with this status.
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!((self.status, self.code()), (status, None), "{self:?}");
        self
    }

    /// Asserts that effectgate answered in the upstream's place.
    #[track_caller]
    pub fn stopped(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, self.code()), (status, Some(code)), "{self:?}");
        self
    }

    #[track_caller]
    pub fn refused(self, code: &str) -> Self {
        self.stopped(403, code)
    }

    /// Asserts a refusal where more than one code would be true.
    #[track_caller]
    pub fn refused_somehow(self) -> Self {
        assert!(self.status == 403 && self.code().is_some(), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "no {words:?} in:\n{self:?}");
        self
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:.2000}", self.head, self.text())
    }
}
