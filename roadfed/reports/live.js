// Asks `roadfed watch` for the view again, until it is final.

const ASK_MILLISECONDS = 1000;

async function follow() {
  let tag = "", view = firstView;
  while (!view.is_final) {
    await new Promise((resolve) => setTimeout(resolve, ASK_MILLISECONDS));
    // Each question costs the run's machine some work.
    if (document.hidden) continue;
    let news = null;
    try {
      const answer = await fetch("view.json", { cache: "no-store", headers: { "If-None-Match": tag } });
      if (answer.status !== 304) [news, tag] = [await answer.json(), answer.headers.get("ETag")];
    } catch {
      tag = "";
      say(document.getElementById("warning"), "roadfed watch no longer answers, so this page is not up to date.");
    }
    if (news) show((view = news));
  }
}

follow();
