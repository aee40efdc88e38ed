//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};

use super::{hub::Hub, metrics};

pub(super) fn routes(hub: Arc<Hub>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .with_state(hub)
}

/// A standby is ready too: it serves the stream, and a rollout must be able to go on.
async fn readiness(State(hub): State<Arc<Hub>>) -> impl IntoResponse {
    match hub.current_driver() {
        Some(driver) if driver.is_ready() => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "not every kind has been listed yet\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "no rules are running\n"),
    }
}

async fn scrape(State(hub): State<Arc<Hub>>) -> impl IntoResponse {
    let text = metrics::render(&hub).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
