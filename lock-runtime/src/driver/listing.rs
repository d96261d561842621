//! Reads a store's list of keys, a page at a time.

use futures_util::StreamExt;

use super::handle::Handle;
use crate::model::LockError;
use crate::store::{KeyPage, KeyPages, KeySearch};

impl Handle {
    pub fn list(&self, search: KeySearch) -> KeyPages {
        self.driver.store.list(search)
    }

    /// The next page and the rest, or `None` at the end.
    pub async fn next_page(
        &self,
        pages: KeyPages,
    ) -> Result<Option<(KeyPage, KeyPages)>, LockError> {
        let (page, rest) = match self.driver.store.abilities().answers_at_once {
            true => pages.into_future().await,
            false => self.run(pages.into_future()).await?,
        };
        Ok(page.transpose().map_err(|fault| fault.to_error())?.map(|page| (page, rest)))
    }
}
