//! Expressions have the values that the API server gives them in a ValidatingAdmissionPolicy.

use serde_json::{Value, json};

use crate::harness::{Env, eventually, repository, request};

const SAME: &str = "the server has the same value";
/// The table's last rows use functions that an older server refuses in a new policy.
const LATER_ROWS: &str = "# From Kubernetes 1.35";

#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    r"\w+", r"\W", r"\d+", r"\D+", r"\s", r"\S+", r"\b.", r".\b", r"\B.", r"[^\w]", r"[\W\d]+", r"[^\S\n]", r"(?i)\w+",
    r"(?i)[^k]", r"(?i:Z)o|(?-i)A", r"\<.", r".\>", r"\_|\-|\ |\/|\#", "[a&&b]", "[a~~b]", "[+--]", "[--/]", r"[\w-.]+",
    r"^[\w.-]{1,63}$", "^.{1,253}$", "[a-]", "[]a]", "[^]a]+", "[[]", "[a[b]]", "[:a:]", "[[:alpha:]]+", "[[:^alpha:]-]",
    "[[:space:]]", "[a-z&&[^b]]", "{{.*}}", "a{,2}", "a{2}", "a{1,}", "a{01}", "a{ 1}", "a{1,2}?", r"\b{start}", "}|]",
    r"\Qa.b\E", r"\Q{{", r"\pL+", r"\PL", r"\p{Lu}", r"\p{^Lu}+", r"[\P{^Greek}\d]", r"\x41|\x{eb}", r"\141|\0|\12",
    r"[\t-\r]", r"\A.|.\z", "(?m)^.|.$", "(?s).+", "(?U)a+", "(?P<1st>a)(?<b>.)", "(?:a|)*", "", "a*", "^$", ":-",
];
#[rustfmt::skip]
const TEXTS: &[&str] = &[
    "", "Zoë 42", "٣x\u{a0}Ω", "a.b-c_d/e", "<a> #b", "a&b~c+,", "{{x}}", "aa{,2}a{01}a{ 1}", "[a]:-b]", "\u{212a}k\u{17f}",
    "A\t\u{b}\nb\n", "a{start}",
];
#[rustfmt::skip]
const QUANTITIES: &[&str] = &[
    "0", "-0", "+1", "007", "1.", ".5", "-1.5", "1.50k", "5n", "0.5n", "-0.5n", "12u", "999m", "3M", "4G", "5T", "6P", "7E",
    "9.3E", "1e3", "1E+3", "15e-1", "1.5e1", "1e18", "1e19", "1Ki", "0.5Ki", "1.1Mi", "99999Gi", "999999Gi", "99Ti", "1Pi",
    "7Ei", "8Ei", "-9Ei", "123456789012345678", "1234567890123456789", "0.123456789123", "Gi", ".", "-", "1ki", "1mi",
    "1i", "1e1.5", "1e3k", "1k3", "--1", "1_000", "0x10", " 1", "1 ", "١",
];
#[rustfmt::skip]
const VERSIONS: &[&str] = &[
    "0.0.0", "1", "v1", "V1", "vv1", "1.0", "1.", "1..0", "1.0.0", "1.0.0.0", "001.00.010", "1.0.00-rc", "1.0.0-rc.1",
    "1.0.0-rc.01", "1.0.0-1", "1.0.0-a-b", "1.0.0-", "1.0.0+", "1.0.0+01.k3s", "1.0+b", "1-rc.1", "v1.33.2-eks-4", "1.0.0 ",
];

/// Expressions about many inputs, whose values only the program gives.
fn surveys() -> Vec<String> {
    let texts = json!(TEXTS);
    let patterns = PATTERNS.iter().map(|pattern| format!("{texts}.map(t, t.findAll({}))", json!(pattern)));
    let quantities = QUANTITIES.iter().map(|text| {
        let order = "['-1', '1n', '1500m', '1Ki', '9223372036854775807'].map(b, q.compareTo(quantity(b)))";
        // On the server a sum or a comparison can alter its operand, so neither comes before another use of it.
        let facts =
            format!("(q.isInteger() ? [q.asInteger()] : []) + [quantity(t).add(1).isInteger() ? 1 : 0] + {order}");
        format!("['{text}'].filter(t, isQuantity(t)).map(t, [quantity(t)].map(q, {facts}))")
    });
    let versions = VERSIONS.iter().map(|text| {
        let facts = "[v.major(), v.minor(), v.patch(), v.compareTo(semver('1.0.0-rc')), isSemver(t) ? 1 : 0]";
        format!("['{text}'].filter(t, isSemver(t, true)).map(t, [semver(t, true)].map(v, {facts}))")
    });
    patterns.chain(quantities).chain(versions).collect()
}

/// The server takes no list or map of mixed types unless its parts are `dyn`.
fn literal(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Array(items) => format!("dyn([{}])", joined(items.iter().map(literal).collect())),
        Value::Object(fields) => {
            format!(
                "dyn({{{}}})",
                joined(fields.iter().map(|(key, value)| format!("{key:?}: {}", literal(value))).collect())
            )
        }
        scalar => format!("dyn({scalar})"),
    }
}

/// Each validation answers to one Pod, and denies it just if the values agree. So a policy that never ran cannot pass.
async fn install_policy(env: &Env, rows: &[(String, Value)]) {
    let validation = |(number, (expression, value)): (usize, &(String, Value))| {
        let same = format!("dyn({expression}) == {}", literal(value));
        json!({"expression": format!("object.metadata.annotations.row == '{number}' ? !({same}) : true"), "message": SAME})
    };
    let resource = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": env.namespace}, "spec": spec});
    let pods = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": env.namespace}},
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let validations: Vec<_> = rows.iter().enumerate().map(validation).collect();
    env.create(resource("ValidatingAdmissionPolicy", json!({"matchConstraints": pods, "validations": validations})))
        .await;
    let binding = json!({"policyName": env.namespace, "validationActions": ["Deny"]});
    env.create(resource("ValidatingAdmissionPolicyBinding", binding)).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_server_gives_the_same_values() {
    let env = Env::shared().await;
    let table = std::fs::read_to_string(repository("fixtures/expressions.txt")).unwrap();
    let (pod, table) = table.split_once('\n').unwrap();
    let minor: u32 = env.client.apiserver_version().await.unwrap().minor.parse().unwrap();
    let table = if minor < 35 { table.split_once(LATER_ROWS).unwrap().0 } else { table };
    let expressions = table.lines().filter_map(|line| Some(line.split_once(" => ")?.0.to_owned())).chain(surveys());

    let input = env.write("pod.json", pod);
    let with_our_value = |expression: String| {
        let output = env.kubewake().args(["eval", "--", &expression]).arg(&input).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{expression}: {output:?}");
        (expression, serde_json::from_slice(&output.stdout).unwrap())
    };
    let mut rows = vec![("1".to_owned(), json!(1)), ("1".to_owned(), json!(2))];
    rows.extend(expressions.map(with_our_value));
    install_policy(&env, &rows).await;

    let ask = async |number: usize| {
        let mut pod: Value = serde_json::from_str(pod).unwrap();
        pod["metadata"]["annotations"] = json!({"row": number.to_string()});
        let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", env.namespace);
        match request(&env.client, "POST", &path, &pod).await {
            Err(kube::Error::Api(denial)) if denial.message.ends_with(SAME) => Ok(()),
            Err(failure) => Err(failure.to_string()),
            Ok(_) => Err("another value".to_owned()),
        }
    };
    eventually("the policy to be in force", async || ask(0).await).await;
    assert_eq!(ask(1).await.unwrap_err(), "another value");
    let mut wrong = Vec::new();
    for (number, (expression, ours)) in rows.iter().enumerate().skip(2) {
        wrong.extend(ask(number).await.err().map(|theirs| format!("{expression}\n  here: {ours}\n  there: {theirs}")));
    }
    assert!(wrong.is_empty(), "{} of {} differ:\n{}", wrong.len(), rows.len() - 2, wrong.join("\n"));
}
