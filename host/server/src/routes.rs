//! The paths, and what each does.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn_with_state, map_response_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::delivery::Reply;
use crate::error::{Error, Result};
use crate::request::{self, Delivery, Endpoint};
use crate::response::ResponseBuilder;
use crate::state::ServerState;
use crate::{access, metrics, upload};

type Shared = State<Arc<ServerState>>;

pub fn router(server: &Arc<ServerState>) -> Router {
    let answering =
        |endpoint| post(move |server: Shared, request: Request| answer(server, endpoint, request));
    Router::new()
        .route("/v1/chat/completions", answering(Endpoint::Chat))
        .route("/v1/completions", answering(Endpoint::Completion))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*name}", get(show_model))
        .route("/health", get(|| async { Json(json!({"status": "ok"})) }))
        .route("/metrics", get(show_metrics))
        .fallback(unknown_path)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(server.clone(), access::check_key))
        .layer(from_fn_with_state(server.clone(), access::check_origin))
        .layer(map_response_with_state(server.clone(), count))
        .with_state(server.clone())
}

async fn answer(State(server): Shared, endpoint: Endpoint, request: Request) -> Result<Response> {
    let (body, mut permit) =
        upload::read(request, &server.body_budget, &server.config.limits).await?;
    let reader = server.clone();
    let parse = move || {
        let parsed = request::parse(endpoint, &body, &reader.config.card, &*reader.encoder)?;
        permit.merge(reader.body_budget.take(size_of_val(&parsed.request.tokens[..]))?);
        Ok::<_, Error>((parsed, permit))
    };
    let (parsed, permit) = tokio::task::spawn_blocking(parse).await.map_err(Error::internal)??;

    let delivery = parsed.delivery;
    let handle = server.queue.submit(parsed, permit)?;
    let builder = ResponseBuilder::new(endpoint, &server.config.card.names[0]);
    let reply = Reply::new(builder, handle, server.config.limits.keep_alive);
    match delivery {
        Delivery::Whole => reply.whole().await,
        Delivery::Stream { usage } => Ok(reply.stream(usage)),
    }
}

async fn list_models(State(server): Shared) -> Json<Value> {
    Json(json!({"object": "list", "data": [model(&server)]}))
}

async fn show_model(
    State(server): Shared,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>> {
    // Only a name that is not UTF-8 is rejected, and then not in OpenAI's shape.
    let name = name.map_or(char::REPLACEMENT_CHARACTER.into(), |Path(name)| name);
    request::check_model(&name, &server.config.card).map(|()| Json(model(&server)))
}

fn model(server: &ServerState) -> Value {
    json!({
        "id": server.config.card.names[0],
        "object": "model",
        "created": server.started,
        "owned_by": "titan",
        "max_model_len": server.config.card.context,
    })
}

async fn show_metrics(State(server): Shared) -> Result<Response> {
    let text = server.metrics.encode(server.queue.waiting()).map_err(Error::internal)?;
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}

async fn unknown_path(State(server): Shared, request: Request) -> Error {
    let message = format!(
        "There is no {}. The API is /v1/chat/completions, /v1/completions and /v1/models.",
        request.uri().path()
    );
    let error = Error::new(StatusCode::NOT_FOUND, "unknown_url", message);
    upload::refuse(request, &server.config.limits, error).await
}

async fn wrong_method(State(server): Shared, request: Request) -> Error {
    let message = format!("{} does not take {}.", request.uri().path(), request.method());
    let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message);
    upload::refuse(request, &server.config.limits, error).await
}

async fn count(State(server): Shared, response: Response) -> Response {
    server.metrics.responded(response.status());
    response
}
