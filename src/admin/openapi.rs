//! Describes the admin API in OpenAPI 3.1, whose schemas are JSON Schema 2020-12.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::api::Operation;

const ABOUT: &str = "The operator's API. It is served on the Unix socket `admin.sock` in the state \
    folder, and only there. Whoever can open that socket has the operator's whole authority.";

pub struct Description {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl Description {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            schemas: settings.into_generator(),
            paths: Map::new(),
        }
    }

    pub fn with<O: Operation>(mut self, summary: &str) -> Self {
        let request = self.schemas.subschema_for::<O>();
        let reply = self.schemas.subschema_for::<O::Reply>();
        let operation = json!({
            "operationId": O::schema_name(),
            "summary": summary,
            "tags": Vec::from_iter(O::PATH.split('/').nth(2)),
            "requestBody": {
                "required": true,
                "content": { "application/json": { "schema": request } },
            },
            "responses": {
                "200": {
                    "description": "It was done.",
                    "content": { "application/json": { "schema": reply } },
                },
                "4XX": { "$ref": "#/components/responses/NotDone" },
            },
        });
        self.paths
            .insert(O::PATH.to_owned(), json!({ "post": operation }));
        self
    }

    pub fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "effectgate admin API",
                "version": env!("CARGO_PKG_VERSION"),
                "description": ABOUT,
                "license": { "name": "Apache 2.0", "identifier": env!("CARGO_PKG_LICENSE") },
            },
            "servers": [{ "url": "http://effectgate", "description": "Over the Unix socket" }],
            "security": [],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "responses": {
                    "NotDone": {
                        "description": "The request was malformed or can't be done. The text says why.",
                        "content": { "text/plain": { "schema": { "type": "string" } } },
                    },
                },
            },
        })
    }
}
