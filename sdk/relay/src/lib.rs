//! What leaves permitslip: notifications and anchors.
