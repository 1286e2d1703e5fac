//! `POST /v1/transactions`

use axum::Json;
use axum::body::Body;
use serde_json::{Value, json};
use tailrace_text::steps;

use crate::gate::Admitted;
use crate::parameters::Query;
use crate::problem::Result;
use crate::upload::Upload;

pub async fn transact(admitted: Admitted, query: Query, body: Body) -> Result<Json<Value>> {
    query.finish()?;
    let upload = Upload::receive(body, &admitted).await?;
    let count = admitted
        .caller
        .run(move |caller| {
            caller.with_writer(|client, _| Ok(steps::commit(client, upload.bytes())?))
        })
        .await?;
    Ok(Json(json!({"committed": count})))
}
