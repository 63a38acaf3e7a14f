//! permitslip's built-in policy packs, as text.
