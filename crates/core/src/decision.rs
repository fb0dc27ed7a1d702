//! The vocabulary of decisions.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Declares an enum whose values have fixed spellings.
macro_rules! spelled {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $value:ident $(= $code:literal)? => $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        pub enum $name { $($(#[$doc])* #[serde(rename = $text)] $value $(= $code)?,)* }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$value),*];

            /// Its spelling in the format and in JSON.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$value => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

spelled! {
    /// What becomes of a delivery.
    Verdict {
        /// It is part of its branch's story.
        Accept => "accept",
        /// It is held until a hop or a better trust file settles it.
        Quarantine => "quarantine",
        /// No further evidence can mend it.
        Reject => "reject",
    }
}

spelled! {
    /// Why a delivery wasn't plainly accepted. The numbers are part of the stored format.
    #[non_exhaustive]
    Reason {
        /// It breaks a rule of the format.
        Malformed = 1 => "malformed",
        /// Its event holds a credential.
        SensitiveContent = 2 => "sensitive_content",
        /// Its key is known, and the signature or algorithm doesn't fit.
        BadSignature = 3 => "bad_signature",
        /// It was already accepted on this branch.
        Duplicate = 4 => "duplicate",
        /// Its content is already placed elsewhere, or this copy is a stranger's.
        Replay = 5 => "replay",
        /// It was signed for another branch.
        WrongBranch = 6 => "wrong_branch",
        /// Its predecessor isn't placed.
        MissingPredecessor = 7 => "missing_predecessor",
        /// This branch may not follow its predecessor.
        BrokenLink = 8 => "broken_link",
        /// Its author may not extend this branch.
        NotEntitled = 9 => "not_entitled",
        /// The trust file has no such key for its author.
        UnknownSigner = 10 => "unknown_signer",
        /// Its key is revoked, or wasn't valid at the hop's time.
        KeyNotValid = 11 => "key_not_valid",
        /// Its author may not sign in this tenant.
        OutsideTenant = 12 => "outside_tenant",
        /// A hop that it joins isn't placed.
        MissingJoin = 13 => "missing_join",
        /// Another hop already follows its predecessor here. Both are kept.
        Fork = 14 => "fork",
        /// It is unbound, and could as well belong on a sibling branch.
        SiblingUnreconciled = 15 => "sibling_unreconciled",
        /// Retention has removed its trail, which can't be written again.
        TrailRemoved = 16 => "trail_removed",
        /// It couldn't be verified, and its submitter is past the day's quota for such. Nothing was stored.
        QuotaExceeded = 17 => "quota_exceeded",
        /// Its submitter may not write to the tenant that it names. None of it was stored.
        ForbiddenTenant = 18 => "forbidden_tenant",
    }
}

spelled! {
    /// How far a branch's story can be trusted, from best to worst. A trail has that of its worst branch.
    BranchStatus {
        /// No hop is placed on it.
        Empty => "empty",
        /// Nothing on record could change its story.
        Confirmed => "confirmed",
        /// Something on record could change its story.
        ProvenanceUnconfirmed => "provenance_unconfirmed",
        /// An entitled agent told two stories.
        Forked => "forked",
    }
}

/// A verdict with its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "DecisionJson")]
pub struct Decision {
    /// `None` for a plain accept.
    pub reason: Option<Reason>,
    /// Whether the signature was checked. A decision without that blames nobody.
    pub signature_checked: bool,
}

impl Decision {
    /// What its reason amounts to.
    pub fn verdict(self) -> Verdict {
        self.reason.map_or(Verdict::Accept, Reason::verdict)
    }

    /// Whether it puts the hop in the membership set, for later hops to build on.
    pub fn places(self) -> bool {
        matches!(self.reason, None | Some(Reason::Fork))
    }
}

impl Reason {
    /// The verdict that goes with it.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Duplicate => Verdict::Accept,
            Self::MissingPredecessor
            | Self::UnknownSigner
            | Self::KeyNotValid
            | Self::OutsideTenant
            | Self::MissingJoin
            | Self::SiblingUnreconciled => Verdict::Quarantine,
            Self::Malformed
            | Self::SensitiveContent
            | Self::BadSignature
            | Self::Replay
            | Self::WrongBranch
            | Self::BrokenLink
            | Self::NotEntitled
            | Self::Fork
            | Self::TrailRemoved
            | Self::QuotaExceeded
            | Self::ForbiddenTenant => Verdict::Reject,
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            Some(reason) => write!(f, "{} ({reason})", self.verdict()),
            None => self.verdict().fmt(f),
        }
    }
}

/// A verdict with its reason.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
struct DecisionJson {
    verdict: Verdict,
    /// Null for a plain accept.
    reason: Option<Reason>,
    /// Whether the signature was checked, and is valid.
    signature_checked: bool,
}

impl From<Decision> for DecisionJson {
    fn from(decision: Decision) -> Self {
        Self { verdict: decision.verdict(), reason: decision.reason, signature_checked: decision.signature_checked }
    }
}
