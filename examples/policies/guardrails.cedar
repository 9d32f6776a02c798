// Everything is permitted, but for what is forbidden below.

@id("open-by-default")
permit (principal, action, resource);

@id("no-sampling-from-admin-tools")
forbid (principal, action, resource)
when { context.tool like "admin_*" };

@id("long-prompts-need-approval")
forbid (principal, action, resource)
when { context.promptBytes > 20000 && context.mode != "approve" };
