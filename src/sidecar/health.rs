//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};

use super::{metrics, state::Shared};

pub(super) fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .with_state(shared)
}

async fn health(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    if shared.runtime().is_some_and(|runtime| runtime.has_stopped()) {
        (StatusCode::INTERNAL_SERVER_ERROR, "the engine has stopped\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn readiness(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    shared.readiness().map(|()| "ok\n").map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")))
}

async fn scrape(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let text = metrics::render(&shared).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
