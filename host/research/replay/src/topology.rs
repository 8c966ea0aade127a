use std::fmt;
use std::str::FromStr;

/// `tp2_mns16`: two GPUs in tensor parallel, and at most 16 running requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topology {
    pub gpus: u32,
    pub max_running: u32,
}

impl FromStr for Topology {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |text: &str| {
            let (gpus, max_running) = text.strip_prefix("tp")?.split_once("_mns")?;
            let count = |digits: &str| digits.parse().ok().filter(|&count| count > 0);
            Some(Self { gpus: count(gpus)?, max_running: count(max_running)? })
        };
        parse(&text.trim().to_ascii_lowercase().replace('-', "_"))
            .ok_or("expected a topology such as tp2_mns16: 2 GPUs, at most 16 running requests")
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tp{}_mns{}", self.gpus, self.max_running)
    }
}
