// Types for the checker alone: this file is not served. First the API, as `docs/console.md` gives it.

type Role = "viewer" | "approver" | "admin";
type Mode = "off" | "approve" | "auto";
type Stage = "prompt" | "answer";
type Verdict = "allow" | "deny" | "escalate";
type Measure = "usd" | "tokens" | "requests";
type Dimension = "server" | "agent" | "namespace" | "model";

interface User {
  name: string;
  role: Role;
  namespaces: string[] | null;
}

/** What is left out matches all. */
interface Scope {
  namespace?: string;
  agent?: string;
  server?: string;
  user?: string;
}

type Who = Required<Omit<Scope, "user">>;

interface Changed extends Scope {
  id: string;
  time: string;
  by: string;
  reason: string | null;
}

type Stop = Changed & { action: "stop"; until?: string };
type Override = Changed & { action: "set_mode"; sampling: Mode; until: string | null };
type Grant = Changed & { action: "grant"; tool: string | null; answers: boolean; until: string };
type OtherAction = "resume" | "clear_mode" | "revoke" | "accept_store" | "restore_store";
type Change = Stop | Override | Grant | (Changed & { action: OtherAction });

interface Server {
  name: string;
  sampling: Mode;
  configured: Mode;
  overrides: Override[];
  models: string[];
  approvers: string[];
  reviewers: string[];
}

interface Decided {
  stage: Stage;
  approver: string;
  by: string | null;
  verdict: Verdict;
  edited: boolean;
}

type Row = Who & {
  id: string;
  time: string;
  tool: string | null;
  outcome: "answered" | "refused";
  user?: string;
  reason: string | null;
  cause?: string;
  model: string | null;
  estimated: boolean;
  costUsd: number | null;
  decisions: Decided[];
  /** Set if it stands for so many refusals. */
  count?: number;
} & ({ inputTokens: number; outputTokens: number } | { inputTokens: null; outputTokens: null });

type AuditRecord =
  | (Row & { event: "agent.sampling" })
  | (Change & { event: "control.changed"; tool?: string | null; sampling?: Mode })
  | { event: "settings.changed"; id: string; time: string; file: string; changed: string[] }
  | (Scope & { event: "budget.warning"; id: string; time: string; budget: string; used: number; limit: number });

interface Totals {
  answered: number;
  refused: number;
  inputTokens: number;
  outputTokens: number;
  costUsd: number;
  estimated: number;
  unpriced: number;
}

/** The page always asks by day, and by one other dimension. */
type UsageLine = Totals & { day: string } & Partial<Record<Dimension, string>>;

interface Budget {
  name: string;
  scope: Scope;
  /** Its `match`, if the scope cannot say all of it. */
  counting?: string;
  measure: Measure;
  used: number;
  limit: number;
  resets: string;
}

interface MediaBlock {
  type: "image" | "audio";
  mimeType: string;
  data: string;
}

type Block =
  | MediaBlock
  | { type: "text"; text: string }
  | { type: "tool_use"; id: string; name: string; input?: unknown }
  | { type: "tool_result"; toolUseId: string; content?: Content }
  | { type: "resource" | "resource_link" };

type Content = Block | Block[];

interface Tool {
  name: string;
  description?: string;
}

interface Prompt {
  messages: { role: "user" | "assistant"; content: Content }[];
  systemPrompt?: string;
  maxTokens: number;
  tools?: Tool[];
  direct?: { responseFormat?: object; embedding?: object };
}

interface Answer {
  content: Content;
  model?: string;
  stopReason?: string;
}

/** A review as an approver gets it. */
interface Job extends Who {
  id: string;
  request: Prompt;
  answer?: Answer;
  why?: string;
}

interface Summary extends Who {
  id: string;
  number: number;
  tool: string;
  model: string;
  stage: Stage;
  escalated: boolean;
  maxCostUsd: number | null;
  waitedMs: number;
  timeoutMs: number;
  /** For approvers only. */
  preview?: string;
}

interface News {
  items: Summary[];
  waiting: number[];
  isComplete: boolean;
  nextCursor: string;
}

type DecisionBody = {
  decision: Verdict;
  request?: Prompt | null;
  answer?: Answer | null;
  reason?: string;
};

interface Page<Item> {
  items: Item[];
  nextCursor: string | null;
}

/** The items of each list, by its path. */
interface Lists {
  audit: AuditRecord;
  budgets: Budget;
  grants: Grant;
  "mcp/servers": Server;
  stop: Stop;
  usage: UsageLine;
}

/** The replies that the page reads. */
interface Replies {
  "GET session": User;
  "POST session": { csrf: string };
  "GET inbox": News;
  "GET audit": Page<AuditRecord>;
  [review: `GET reviews/${string}`]: Job;
}

type Reply<Call> = Call extends keyof Replies ? Replies[Call] : unknown;

// The page's own.

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;
type Tagged<Tag> = Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : HTMLElement;
type Selected<Selector> = Tagged<Selector extends `${infer Tag}.${string}` ? Tag : Selector>;
type EventOn<Target> = Event & { target: Target };
type Tone = "plain" | "accent" | "good" | "warn" | "bad";
type Values = Record<string, string>;
type Outcome = "allowed" | "denied";

/** A review in the queue. Its times are those of `performance.now()`. */
interface Entry extends Omit<Summary, "number"> {
  number: number | null;
  began: number;
  ends: number;
  isWaiting: boolean;
  outcome?: Outcome;
  clock: HTMLElement;
  row: EntryRow;
  review?: import("./review.js").Review | null;
}

type EntryRow = HTMLElement & { entry: Entry };

interface DialogOptions {
  title: string;
  text?: Child;
  fields: Child;
  label?: string;
  kind?: string;
  submit?: (values: Values) => Promise<void>;
}

interface ChartData {
  days: string[];
  names: string[];
  points: { day: string; series: string; value: number }[];
  format: (value: number) => string;
}
