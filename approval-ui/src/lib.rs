//! The approvers' inbox.
