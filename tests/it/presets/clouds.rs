//! Vertex and Bedrock: the project, the region and the cloud's own credential.

use super::*;

#[test]
fn vertex_is_pinned_to_a_project_and_its_locations() {
    let hosts = "aiplatform.googleapis.com us-east5-aiplatform.googleapis.com";
    let mock = Mock::at("https://aiplatform.googleapis.com", hosts, numbered());
    let settings = format!(
        "[services.vertex]\n{}credential = {{ env = 'CANARY' }}",
        mock.dialling()
    );
    let broker = broker_with(&settings, &[("GOOGLE_CLOUD_PROJECT", "ours")]);
    let agent = broker.grant(&using("vertex", "regions = ['us-east5', 'global']"));
    assert_eq!(agent.env["ANTHROPIC_VERTEX_PROJECT_ID"], "ours");
    assert_eq!(agent.env["CLOUD_ML_REGION"], "us-east5");
    let ask = |host: &str, project: &str, location: &str, call: &str, body: &Value| {
        let path = format!("/v1/projects/{project}/locations/{location}/publishers/{call}");
        post(
            &agent,
            &format!("https://{host}aiplatform.googleapis.com{path}"),
            body,
        )
    };
    let (claude, gemini) = (
        "anthropic/models/claude@1:streamRawPredict",
        "google/models/g:generateContent",
    );
    let (empty, search) = (json!({}), json!({"tools": [{"googleSearch": {}}]}));
    ask(
        "us-east5-",
        "ours",
        "us-east5",
        claude,
        &json!({"tools": [{"name": "own"}]}),
    )
    .is(200);
    ask("", "ours", "global", gemini, &empty).is(200);
    for (reply, rule) in [
        (
            ask("", "theirs", "global", gemini, &empty),
            "preset.vertex.project",
        ),
        (
            ask("", "ours", "us-west1", gemini, &empty),
            "preset.vertex.regions",
        ),
        (
            ask("us-west1-", "ours", "global", gemini, &empty),
            "preset.vertex.regions",
        ),
        (
            ask("", "ours", "global", gemini, &search),
            "preset.vertex.tools",
        ),
        (
            ask(
                "",
                "ours",
                "global",
                "google/models/g:predictLongRunning",
                &empty,
            ),
            "use",
        ),
    ] {
        assert_eq!(reply.refused("request_not_granted").json()["rule"], rule);
    }
    assert_eq!(mock.seen().len(), 2);
    let token = agent.curl("-d assertion=dummy https://oauth2.googleapis.com/token");
    assert_eq!(
        token.is(200).json()["access_token"],
        "effectgate-placeholder"
    );
}

#[test]
fn bedrock_is_signed_for_the_granted_region() {
    let mock = Mock::start("bedrock-runtime.eu-west-1.amazonaws.com", numbered());
    let keys = [
        ("AWS_ACCESS_KEY_ID", "OURS"),
        ("AWS_SECRET_ACCESS_KEY", &CANARY),
        ("AWS_REGION", "us-west-2"),
    ];
    let Provider { mock, broker } = Provider::of("bedrock", mock, &keys);
    let agent = broker.grant(&using("bedrock", "regions = ['eu-west-1']"));
    assert_eq!(agent.env["AWS_REGION"], "eu-west-1");
    assert_eq!(agent.env["AWS_SECRET_ACCESS_KEY"], "effectgate-placeholder");
    let url = |region: &str, call: &str| {
        format!("https://bedrock-runtime.{region}.amazonaws.com/model/{call}")
    };
    let converse = url("eu-west-1", "eu.maker.model-v1%3A0/converse");
    let own_tool =
        json!({"toolConfig": {"tools": [{"toolSpec": {"name": "own"}}, {"cachePoint": {}}]}});
    post(&agent, &converse, &own_tool).is(200);
    let signature = last_header(&mock, "authorization").unwrap();
    assert!(
        signature.contains("Credential=OURS/")
            && signature.contains("/eu-west-1/bedrock/aws4_request")
    );

    let arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a";
    let profile = url("eu-west-1", &format!("{}/invoke", arn.replace('/', "%2F")));
    let stored = json!({"messages": [{"content": [{"image": {"source": {"s3Location": {"uri": "s3://b/a"}}}}]}]});
    let grounding = json!({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}});
    let options = format!(
        "regions = ['eu-west-1']\nmodels = ['eu.*', '{arn}']\nurls = ['s3://b']\ntools = ['nova_grounding']"
    );
    let wider = broker.grant_to("wider", &using("bedrock", &options));
    for (url, body) in [
        (&profile, &own_tool),
        (&converse, &stored),
        (&converse, &grounding),
    ] {
        let reply = post(&agent, url, body).refused("request_not_granted");
        assert_eq!(
            reply.header("x-amzn-errortype"),
            Some("AccessDeniedException")
        );
        post(&wider, url, body).is(200);
    }
    post(&agent, &url("us-west-2", "m/converse"), &own_tool).refused("request_not_granted");
    assert_eq!(mock.seen().len(), 4);
}
