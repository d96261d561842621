//! The names by which records refer to each other.

slotmap::new_key_type! {
    pub struct ClaimId;
    pub struct TicketId;
}
