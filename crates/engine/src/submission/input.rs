//! A delivery on its way in.

use std::sync::Arc;

use hopseal_core::{Delivery, Line, Reason, Tenants};

use super::receipt::Refusal;

/// A delivery to submit: parsed already, or a line for the instance to parse on its own threads.
#[derive(Clone, Debug)]
pub struct Input {
    form: Form,
    tenants: Option<Arc<Tenants>>,
}

#[derive(Clone, Debug)]
enum Form {
    Line(Line),
    Parsed(Delivery),
}

impl Input {
    /// Has it refused as [`Reason::ForbiddenTenant`], before anything is looked up, unless it names one of `tenants`.
    #[must_use]
    pub fn confined_to(self, tenants: &Arc<Tenants>) -> Self {
        Self { tenants: (**tenants != Tenants::All).then(|| tenants.clone()), ..self }
    }

    /// Roughly the memory that it takes on its way through the instance.
    pub(crate) fn weight(&self) -> usize {
        512 + match &self.form {
            Form::Line(line) => line.bytes().map_or(0, <[u8]>::len),
            Form::Parsed(delivery) => delivery.hop().footprint(),
        }
    }

    pub(crate) fn is_confined_to_nothing(&self) -> bool {
        self.tenants.as_deref().is_some_and(|tenants| matches!(tenants, Tenants::Only(only) if only.is_empty()))
    }

    /// As a line that another process would decide alike.
    pub(crate) fn to_line(&self) -> Line {
        match &self.form {
            Form::Line(line @ Line::Bytes(bytes)) if bytes.len() > Delivery::MAX_LINE_BYTES => {
                Line::TooLong { bytes: bytes.len() as u64, digest: line.digest() }
            }
            Form::Line(line) => line.clone(),
            Form::Parsed(delivery) => Line::Bytes(delivery.to_string().into()),
        }
    }

    pub(crate) fn parse(self) -> Result<Delivery, Box<Refusal>> {
        let delivery = match self.form {
            Form::Parsed(delivery) => delivery,
            Form::Line(line) => line.parse().map_err(|error| {
                Box::new(Refusal {
                    reason: error.reason(),
                    cause: error.to_string(),
                    digest: line.digest(),
                    delivery: None,
                })
            })?,
        };
        if self.tenants.is_some_and(|tenants| !tenants.contains(delivery.hop().tenant())) {
            let cause = format!("its submitter may not write to tenant {}", delivery.hop().tenant());
            // A refusal that kept its delivery would be checked again when the trust changes, and so get in.
            return Err(Box::new(Refusal { delivery: None, ..Refusal::of(delivery, Reason::ForbiddenTenant, cause) }));
        }
        Ok(delivery)
    }
}

impl From<Delivery> for Input {
    fn from(delivery: Delivery) -> Self {
        Self { form: Form::Parsed(delivery), tenants: None }
    }
}

impl From<&Delivery> for Input {
    fn from(delivery: &Delivery) -> Self {
        delivery.clone().into()
    }
}

impl From<Line> for Input {
    fn from(line: Line) -> Self {
        Self { form: Form::Line(line), tenants: None }
    }
}

impl From<Vec<u8>> for Input {
    fn from(line: Vec<u8>) -> Self {
        Line::Bytes(line).into()
    }
}

impl From<&str> for Input {
    fn from(line: &str) -> Self {
        line.as_bytes().to_vec().into()
    }
}
