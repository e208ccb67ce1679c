//! What a model call's body may ask of the provider.

use std::io::Write;

use super::*;

/// Each case is refused by its key under a bare grant, and passes once `options` are granted.
fn refused_until_granted(name: &str, url: &str, options: &str, cases: &[(&str, Value)]) {
    let Provider { mock, broker } = Provider::named(name);
    let bare = broker.grant(&using(name, "models = ['claude-s*', 'gemini-small']"));
    let granted = broker.grant_to("wider", &using(name, options));
    for (passed, (key, fields)) in cases.iter().enumerate() {
        let body = with(fields);
        let reply = post(&bare, url, &body).refused("request_not_granted");
        assert_eq!(
            reply.json()["rule"],
            format!("preset.{name}.{key}"),
            "{fields}"
        );
        assert_eq!(mock.seen().len(), passed);
        post(&granted, url, &body).is(200);
    }
}

fn with(fields: &Value) -> Value {
    let mut body = hello();
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    body
}

fn blocks(content: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [content]}]})
}

#[test]
fn anthropic_runs_and_fetches_only_what_is_granted() {
    let image =
        json!({"type": "image", "source": {"type": "url", "url": "https://docs.test/a.png"}});
    let fetch = json!({"type": "web_fetch_20250910", "name": "web_fetch"});
    let options = "tools = ['web_search', 'web_fetch', 'code_execution', 'mcp', 'teleport']\nurls = ['docs.test']\nstored = true";
    refused_until_granted(
        "anthropic",
        MESSAGES,
        options,
        &[
            (
                "tools",
                json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
            ),
            (
                "tools",
                json!({"tools": [{"type": "teleport_20990101", "name": "t", "input_schema": {}}]}),
            ),
            (
                "tools",
                json!({"mcp_servers": [{"type": "url", "url": "https://mcp.test", "name": "m"}]}),
            ),
            ("tools", json!({"container": {"skills": []}})),
            (
                "tools",
                blocks(
                    json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": fetch}}),
                ),
            ),
            ("urls", blocks(image.clone())),
            (
                "urls",
                blocks(json!({"type": "tool_result", "tool_use_id": "1", "content": [image]})),
            ),
            (
                "stored",
                blocks(
                    json!({"type": "document", "source": {"type": "file", "file_id": "file_1"}}),
                ),
            ),
            ("models", json!({"model": "claude-large"})),
            ("models", json!({"fallbacks": [{"model": "claude-large"}]})),
            (
                "models",
                json!({"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "claude-large"}]}),
            ),
        ],
    );
}

#[test]
fn openai_runs_and_fetches_only_what_is_granted() {
    let mcp = json!({"type": "mcp", "server_url": "https://mcp.test"});
    let file = json!([{"role": "user", "content": [{"type": "input_file", "file_url": "https://docs.test/a"}]}]);
    let options = "tools = ['web_search', 'mcp', 'shell', 'plugins']\nurls = ['*']\nstored = true";
    refused_until_granted(
        "openai",
        RESPONSES,
        options,
        &[
            ("tools", json!({"tools": [{"type": "web_search"}]})),
            (
                "tools",
                json!({"tools": [{"type": "web_search_preview", "external_web_access": false}]}),
            ),
            (
                "tools",
                json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
            ),
            (
                "tools",
                json!({"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [mcp]}]}]}),
            ),
            ("tools", json!({"web_search_options": {}})),
            ("tools", json!({"toOlS": [mcp]})),
            ("tools", json!({"model": "claude-s-search-preview"})),
            ("urls", json!({"input": file})),
            ("urls", json!({"type": "tool_use", "input": file})),
            (
                "urls",
                blocks(
                    json!({"type": "image_url", "image_url": {"url": "https://a.test\\@b.test/"}}),
                ),
            ),
            ("stored", json!({"prompt": {"id": "pmpt_1"}})),
            ("stored", json!({"conversation": "conv_1"})),
            (
                "stored",
                json!({"input": [{"type": "item_reference", "id": "msg_1"}]}),
            ),
            ("stored", json!({"input": [{"id": "msg_1"}]})),
            ("tools", json!({"plugins": [{"id": "web"}]})),
            ("tools", json!({"model": "claude-s:online"})),
            ("models", json!({"models": ["other"]})),
            ("models", json!({"fallbacks": ["other"]})),
            ("urls", json!({"api_base": "https://docs.test"})),
            (
                "urls",
                blocks(json!({"type": "file", "file": {"file_data": "https://docs.test/a"}})),
            ),
        ],
    );
}

#[test]
fn gemini_runs_and_fetches_only_what_is_granted() {
    let part = |part| json!({"contents": [{"parts": [part]}]});
    let options = "tools = ['url_context', 'google_search']\nurls = ['gs://bucket']\nstored = true";
    refused_until_granted(
        "gemini",
        &format!("{GEMINI}:streamGenerateContent?alt=sse"),
        options,
        &[
            (
                "tools",
                json!({"tools": [{"functionDeclarations": [], "urlContext": {}}]}),
            ),
            ("tools", json!({"tools": {"google_search": {}}})),
            (
                "urls",
                part(json!({"fileData": {"fileUri": "gs://bucket/a.pdf"}})),
            ),
            (
                "urls",
                part(
                    json!({"functionResponse": {"parts": [{"file_data": {"file_uri": "gs://bucket/a"}}]}}),
                ),
            ),
            ("stored", json!({"cachedContent": "cachedContents/1"})),
        ],
    );
}

#[test]
fn a_granted_host_grants_no_other() {
    let provider = Provider::named("anthropic");
    let agent = provider
        .broker
        .grant(&using("anthropic", "urls = ['docs.test']"));
    let ask = |url: &str| {
        let image = blocks(json!({"type": "image", "source": {"type": "url", "url": url}}));
        post(&agent, &format!("{MESSAGES}/count_tokens"), &with(&image))
    };
    ask("https://DOCS.test/a?b").is(200);
    for url in [
        "https://docs.test.other.test/",
        "https://docs.test@other.test/",
        "http://docs.test/",
        "//other.test",
    ] {
        ask(url).refused("request_not_granted");
    }
}

/// In the shapes that Claude Code, Codex, OpenCode and Gemini CLI send, with data that looks like what is refused.
#[test]
fn the_clients_own_tools_and_their_data_pass() {
    let data = json!({"tools": [{"type": "mcp"}], "file_url": "https://a.test", "model": "x", "file_id": "1"});
    let schema =
        json!({"type": "object", "properties": {"tools": {"type": "array"}}, "default": data});
    let claude = json!({
        "tools": [{"name": "WebFetch", "input_schema": schema}, {"type": "bash_20250124", "name": "bash"}],
        "mcp_servers": [],
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "messages": [{"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "WebFetch", "input": data}]}],
    });
    let function = json!({"type": "function", "name": "run", "parameters": schema});
    let codex = json!({
        "tools": [function, {"type": "custom", "name": "patch"}, {"type": "web_search", "external_web_access": false}],
        "text": {"format": {"type": "json_schema", "schema": schema}},
        "input": [
            {"id": "msg_1", "role": "user", "content": [{"type": "input_file", "file_data": "AA=="}]},
            {"type": "additional_tools", "tools": [{"type": "namespace", "name": "n", "tools": [function]}]},
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA==", "file_id": null}]},
        ],
    });
    let gemini = json!({
        "tools": [{"functionDeclarations": [{"name": "web_fetch", "parametersJsonSchema": schema}]}],
        "generationConfig": {"responseJsonSchema": schema},
        "contents": [{"parts": [{"functionCall": {"args": data}}, {"functionResponse": {"response": data}}]}],
    });
    let generate = format!("{GEMINI}:generateContent");
    for (name, url, fields) in [
        ("anthropic", MESSAGES, claude),
        ("openai", RESPONSES, codex),
        ("gemini", &generate, gemini),
    ] {
        let provider = Provider::named(name);
        post(
            &provider.broker.grant(&using(name, "")),
            url,
            &with(&fields),
        )
        .is(200);
    }
}

#[test]
fn a_body_is_decoded_and_must_have_one_meaning() {
    let Provider { mock, broker } = Provider::named("openai");
    let agent = broker.grant("use = ['openai']");
    let send = |coding: &str, text: &str| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        // A zstd frame of one raw block (RFC 8878).
        let block = ((text.len() as u32) << 3 | 1).to_le_bytes();
        let zstd = [
            &[0x28, 0xb5, 0x2f, 0xfd, 0, 0],
            &block[..3],
            text.as_bytes(),
        ]
        .concat();
        agent.write(
            "body",
            if coding == "gzip" {
                gzip.finish().unwrap()
            } else {
                zstd
            },
        );
        agent.curl(&format!(
            "-H 'Content-Encoding: {coding}' --json @body {RESPONSES}"
        ))
    };
    for coding in ["gzip", "zstd"] {
        send(coding, r#"{"model": "m", "tools": [{"type": "mcp"}]}"#)
            .refused("request_not_granted");
        send(
            coding,
            r#"{"model": "m", "tools": [{"type": "mcp"}], "t\u006fols": []}"#,
        )
        .refused("ambiguous_request");
        send(coding, r#"{"model": "m"} {}"#).refused("ambiguous_request");
        send(coding, r#"{"model": "m"}"#).is(200);
        assert_eq!(mock.seen().pop().unwrap().body(), r#"{"model": "m"}"#);
        assert_eq!(last_header(&mock, "content-encoding"), None);
        assert_eq!(
            last_header(&mock, "content-type").unwrap(),
            "application/json"
        );
    }
    send("compress", "{}").refused("ambiguous_request");
    assert_eq!(mock.seen().len(), 2);
}

#[test]
fn a_long_conversation_takes_memory_in_proportion() {
    let Provider { mock, broker } = Provider::named("anthropic");
    let agent = broker.grant("use = ['anthropic']");
    let turn = json!({"role": "user", "content": [{"type": "text", "text": "word ".repeat(400)}]});
    let body = with(&json!({"messages": vec![turn; 5200]}));
    let size = body.to_string().len();
    assert!(size > 10 << 20);
    post(&agent, MESSAGES, &hello()).is(200);
    let before = broker.peak_memory();
    post(&agent, MESSAGES, &body).is(200);
    assert_eq!(mock.seen().pop().unwrap().body().len(), size);
    if let Some((before, after)) = before.zip(broker.peak_memory()) {
        assert!(after - before < 8 * size, "{before} grew to {after}");
    }
}
