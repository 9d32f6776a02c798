// Cedar denies whatever no policy permits, and a `forbid` wins over any `permit`.
// A refusal names the policy by its @id. `sluice schema --cedar` prints what a policy can see.

@id("everyone-may-use-small")
permit (principal, action == Action::"call_model", resource == Model::"small");

@id("research-may-use-any-openai-model")
permit (principal in Namespace::"research", action, resource in Provider::"openai");

@id("gold-tier-may-use-large")
permit (principal, action, resource == Model::"large")
when { principal.hasTag("tier") && principal.getTag("tier") == "gold" };
