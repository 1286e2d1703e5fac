//! `GET /v1/tables/NAME/indexes/INDEX` and `/v1/tables/NAME/rows`

use axum::http::header;
use axum::response::{IntoResponse, Response};
use tailrace_client::{Error, Lookup, Rows};
use tailrace_text::rows;
use tailrace_text::tables::find_table;

use crate::answer::{JSON_LINES, PIECE_BYTES, Pieces, streamed};
use crate::gate::Admitted;
use crate::limits::PAGE_BYTES_MAX;
use crate::parameters::{Names, Query};
use crate::problem::{Problem, Result};

/// Has the token for the next page, if there is one.
const NEXT_PAGE: &str = "tailrace-after";

struct RowLines {
    rows: Rows,
    left: u64,
    is_versioned: bool,
}

impl RowLines {
    async fn take(&mut self, bytes: usize) -> std::result::Result<Vec<u8>, Error> {
        let mut piece = Vec::new();
        while self.left > 0 && piece.len() < bytes {
            let Some(row) = self.rows.next_async().await? else { break };
            rows::row(&mut piece, &row, self.is_versioned).expect("memory takes every write");
            self.left -= 1;
        }
        Ok(piece)
    }

    async fn into_page(mut self) -> Result<Response> {
        let (page, token) = (self.take(PAGE_BYTES_MAX).await?, self.rows.token());
        let next = self.rows.next_async().await?.and(token).map(|token| [(NEXT_PAGE, token)]);
        Ok(([(header::CONTENT_TYPE, JSON_LINES)], next, page).into_response())
    }
}

impl Pieces for RowLines {
    async fn next(&mut self) -> std::result::Result<Option<Vec<u8>>, Error> {
        Ok(Some(self.take(PIECE_BYTES).await?).filter(|piece| !piece.is_empty()))
    }
}

pub async fn scan(
    Admitted { caller, .. }: Admitted,
    Names(name): Names<String>,
    mut query: Query,
) -> Result<Response> {
    let (count, is_versioned) = (query.number("count")?, query.flag("json")?);
    query.finish()?;
    let reading = caller.begin_read()?;
    let rows = caller.run(move |caller| Ok(find_table(caller.client()?, &name)?.scan())).await?;
    streamed(JSON_LINES, RowLines { rows, left: count.unwrap_or(u64::MAX), is_versioned }, reading)
        .await
}

pub async fn lookup(
    Admitted { caller, .. }: Admitted,
    Names((name, index)): Names<(String, String)>,
    mut query: Query,
) -> Result<Response> {
    let (equal, after) = (query.all("eq"), query.text("after")?);
    let ends = [query.text("from")?, query.text("above")?, query.text("to")?, query.text("below")?];
    let (count, is_reverse, is_versioned) =
        (query.number("count")?, query.flag("reverse")?, query.flag("json")?);
    query.finish()?;
    if ends.chunks(2).any(|pair| pair.iter().all(Option::is_some)) {
        return Err(Problem::invalid(
            "give only one of `from` and `above`, and one of `to` and `below`",
        ));
    }
    let (reading, left) = (caller.begin_read()?, count.unwrap_or(u64::MAX));
    let rows = caller.run(move |caller| {
        let index = find_table(caller.client()?, &name)?.index(&index)?;
        if equal.len() >= index.fields().count().max(1) && ends.iter().any(Option::is_some) {
            return Err(Problem::invalid(
                "`eq` cannot be used with a range once it has fixed every field of the index",
            ));
        }
        let [from, above, to, below] = ends.each_ref().map(|end| end.as_deref().into_iter());
        let lookup = equal.iter().map(String::as_str).fold(Lookup::all(), Lookup::and);
        let lookup = above.fold(from.fold(lookup, Lookup::from), Lookup::above);
        let lookup = below.fold(to.fold(lookup, Lookup::to), Lookup::below);
        let lookup = after.as_deref().into_iter().fold(lookup, Lookup::after);
        // One more tells whether there is another page.
        Ok(index.lookup(
            if is_reverse { lookup.reverse() } else { lookup }.count(left.saturating_add(1)),
        )?)
    });
    let lines = RowLines { rows: rows.await?, left, is_versioned };
    if count.is_some() {
        lines.into_page().await
    } else {
        streamed(JSON_LINES, lines, reading).await
    }
}
