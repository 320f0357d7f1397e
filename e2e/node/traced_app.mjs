// traced_app.mjs MODEL PROMPT...: calls the Vercel AI SDK, and exports its spans as OTLP JSON.
import { openai } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { detectResources, envDetector } from "@opentelemetry/resources";
import { BatchSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";
import { APICallError, generateText, registerTelemetry, streamText } from "ai";

const exporter = new OTLPTraceExporter({
  url: `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`,
  headers: { authorization: process.env.HUB_AUTHORIZATION },
});
const provider = new TracerProvider({
  resource: detectResources({ detectors: [envDetector] }),
  spanProcessors: [new BatchSpanProcessor({ exporter })],
});
trace.setGlobalTracerProvider(provider);
registerTelemetry(new OpenTelemetry());

const [model, ...prompts] = process.argv.slice(2);
for (const [index, prompt] of prompts.entries()) {
  const options = { model: openai.chat(model), prompt, maxRetries: 0 };
  try {
    await (index % 2 ? streamText(options).consumeStream() : generateText(options));
  } catch (error) {
    if (!APICallError.isInstance(error)) throw error;
  }
}
await provider.shutdown();
